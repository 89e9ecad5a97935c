"""The kinds of layout, and the nine maps. The authors' own grids have no licence, so these are made like them."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise, product
from random import Random
from typing import NamedTuple

from problems.chance import sample
from problems.maze.paths import Floor, Layout

Cell = tuple[int, int]

_SIDE = 16
_PARTITION, _CLUTTER = 7, 13


@cache
def _interior(side: int) -> Sequence[Cell]:
    return tuple(product(range(1, side - 1), range(1, side - 1)))


def _framed(side: int, walls: Sequence[Cell]) -> Layout:
    grid = [["#"] * side, *(["#", *"." * (side - 2), "#"] for _ in range(side - 2)), ["#"] * side]
    for row, column in walls:
        grid[row][column] = "#"
    return ["".join(row) for row in grid]


def obstacles(side: int, percent: int, rng: Random) -> Layout:
    cells = _interior(side)
    return _framed(side, sample(rng, cells, len(cells) * percent // 100))


def _rooms(rng: Random) -> Layout:
    arms = (range(1, _PARTITION), range(_PARTITION + 1, _SIDE - 1))
    doors = [(_PARTITION, *sample(rng, arm, 1)) for arm in arms] + [(*sample(rng, arm, 1), _PARTITION) for arm in arms]
    partitions = [cell for cell in _interior(_SIDE) if _PARTITION in cell and cell not in doors]
    doorways = {(row + down, column + right) for row, column in doors for down in (-1, 0, 1) for right in (-1, 0, 1)}
    free = [cell for cell in _interior(_SIDE) if _PARTITION not in cell and cell not in doorways]
    return _framed(_SIDE, partitions + sample(rng, free, _CLUTTER))


def _corridors(rng: Random) -> Layout:
    def lanes() -> list[int]:
        count = 2 + int(rng.random() * 3)
        while True:
            chosen = sorted(sample(rng, range(1, _SIDE - 1), count))
            if all(later - earlier > 1 for earlier, later in pairwise(chosen)):
                return chosen

    rows, columns = lanes(), lanes()
    return _framed(
        _SIDE, [(row, column) for row, column in _interior(_SIDE) if row not in rows and column not in columns]
    )


class Kind(NamedTuple):
    attempt: Callable[[Random], Layout]
    seed: int | None = None
    """Gives the kind's fixed map; None where there is one layout only."""

    def draw(self, rng: Random) -> Floor:
        while not (floor := Floor(self.attempt(rng))).is_connected():
            pass
        return floor

    def fixed(self) -> Floor:
        return self.draw(Random(self.seed or 0))


# The seeds give maps whose path lengths are close to those of the authors' maps.
MAPS = {
    "8x8_empty": Kind(lambda _: ["." * 8] * 8),
    "16x16_empty": Kind(lambda _: _framed(16, [])),
    "24x24_empty": Kind(lambda _: _framed(24, [])),
    "16x16_obstacles_v1_15p": Kind(partial(obstacles, 16, 15), seed=109),
    "16x16_obstacles_v1_25p": Kind(partial(obstacles, 16, 25), seed=99),
    "24x24_obstacles_v1_15p": Kind(partial(obstacles, 24, 15), seed=53),
    "24x24_obstacles_v1_25p": Kind(partial(obstacles, 24, 25), seed=6),
    "16x16_rooms_v1": Kind(_rooms, seed=98),
    "16x16_corridors": Kind(_corridors, seed=585),
}


def canonical(layout: Layout) -> bytes:
    """The same for a layout's rotations and reflections."""
    turned = ["".join(column) for column in zip(*layout, strict=True)]
    texts = ["\n".join(rows[::order]) for rows in (layout, turned) for order in (1, -1)]
    return min(*texts, *(text[::-1] for text in texts)).encode()
