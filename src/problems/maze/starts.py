"""Where starts come from: pairs of cells on one map, on new layouts, or on the maps of a file."""

from collections.abc import Callable, Iterator, Sequence
from random import Random

from harness import Generated, Listed, Source
from problems.chance import sample
from problems.maze.layouts import Kind, canonical
from problems.maze.paths import Floor, Pairs, Start
from problems.maze.reader import Map

MOST_FROM_A_FILE = 20_000

_MOST_LISTED = 5000  # Drawing at random would miss the last few of a pool that a long score can use up.
_TRIES_PER_LAYOUT = 100


def all_pairs(floor: Floor, levels: range) -> Pairs:
    return Pairs(floor, levels, floor.cells())


def on_fixed_map(kind: Kind, levels: range) -> Source:
    pairs = all_pairs(kind.fixed(), levels)
    if len(pairs) <= _MOST_LISTED:
        return Listed([pairs[number] for number in range(len(pairs))])
    return Generated(lambda rng, _: pairs[int(rng.random() * len(pairs))])


def on_new_layouts(kind: Kind, levels: range) -> Source:
    def draw(rng: Random, wanted: Callable[[bytes], bool]) -> Start | None:
        floor = kind.draw(rng)
        if not wanted(canonical(floor.layout)):
            return None
        cells = floor.cells()
        for _ in range(_TRIES_PER_LAYOUT):
            start, goal = sample(rng, cells, 2)
            if floor.within(start, levels) >> goal & 1:
                return floor.pair(start, goal)
        return None

    return Generated(draw)


def on_own_maps(maps: Sequence[Map], levels: range) -> Iterator[Start]:
    """Every pair, or an even spread of them. They are listed so that a run notices a changed file."""
    rng, quota = Random(0), max(1, MOST_FROM_A_FILE // len(maps))
    for own in maps:
        if own.start and own.goal:
            yield {"layout": own.layout, "start": own.start, "goal": own.goal}
            continue
        floor, mark = Floor(own.layout), own.start or own.goal
        origins = [floor.cell(mark)] if mark else floor.cells()
        pairs = Pairs(floor, levels, [origins[number] for number in _spread(rng, len(origins), quota)])
        for number in _spread(rng, len(pairs), quota):
            pair = pairs[number]
            yield {"layout": own.layout, "start": pair["goal"], "goal": own.goal} if own.goal else pair


def _spread(rng: Random, count: int, most: int) -> Iterator[int]:
    """The numbers below `count`, or one from each of `most` equal stretches of them."""
    stretches = min(count, most)
    for stretch in range(stretches):
        first, beyond = stretch * count // stretches, (stretch + 1) * count // stretches
        yield first + int(rng.random() * (beyond - first))
