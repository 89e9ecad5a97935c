"""The hard suite's levels. They are too big for the solver, so each carries a solution, whose length is its budget.

The solution is a backward play with few wasted steps: always the nearest pull that takes a box further from its goal.
"""

from collections.abc import Callable
from random import Random
from typing import TypeAlias, TypedDict

from problems.boxoban.grid import Grid, cells_of, distance_to, has
from problems.boxoban.rules import MOVES, Level
from problems.boxoban.symmetry import family
from problems.chance import pick, sample

SIDE, BOXES = 15, 9
LONGEST_WITNESS = 120
LETTERS = "".join(name[0] for name in MOVES)

_GRID = Grid(SIDE)
_FLOOR_CELLS = range(85, 105)
_GOAL_AREA = 3 * BOXES  # Goals that lie close together must be filled in the right order.
_PULLS_PER_BOX = range(4, 8)
_MOST_LEFT_ON_GOALS = 1


class Witnessed(TypedDict):
    level: Level
    witness: str
    """A solution, in `LETTERS`. No controller is shown it."""


Start: TypeAlias = Level | Witnessed


def level_of(start: Start) -> Level:
    return start if isinstance(start, list) else start["level"]


def generate_large(rng: Random, wanted: Callable[[bytes], bool]) -> Witnessed | None:
    floor = _GRID.carve(rng, pick(rng, _FLOOR_CELLS))
    spots = _GRID.goal_spots(floor)
    centre = pick(rng, spots)
    goals = sample(rng, sorted(spots, key=lambda cell: _GRID.apart(cell, centre))[:_GOAL_AREA], BOXES)
    if not wanted(family(_GRID.level(floor, goals))):
        return None
    boxes, trail = _play_backwards(rng, floor, goals)
    if len(set(boxes) & set(goals)) > _MOST_LEFT_ON_GOALS:
        return None
    witness = "".join(LETTERS[_GRID.directions.index(trail[n - 1] - trail[n])] for n in range(len(trail) - 1, 0, -1))
    return {"level": _GRID.level(floor, goals, boxes, trail[-1]), "witness": witness}


def _play_backwards(rng: Random, floor: int, goals: list[int]) -> tuple[list[int], list[int]]:
    """Return where the boxes end, and each cell that the player stands on from the first pull."""
    boxes, pulls_left = list(goals), [pick(rng, _PULLS_PER_BOX) for _ in goals]
    free = floor & ~sum(1 << goal for goal in goals)
    player, trail = pick(rng, cells_of(free)), list[int]()
    while True:
        rings, reached = _GRID.rings(player, free)
        pulls = [
            (distance_to(box + d, rings), rng.random(), number, d)
            for number, (box, goal) in enumerate(zip(boxes, goals, strict=True))
            if pulls_left[number]
            for d in _GRID.directions
            if has(reached, box + d) and has(free, box + 2 * d) and _GRID.apart(box + d, goal) > _GRID.apart(box, goal)
        ]
        if not pulls:
            return boxes, trail
        walk, _, number, d = min(pulls)
        if len(trail) + walk > LONGEST_WITNESS:
            return boxes, trail
        box = boxes[number]
        trail += _path(rings[:walk], box + d) if trail else [box + d]
        free ^= 1 << box | 1 << box + d
        boxes[number], player = box + d, box + 2 * d
        pulls_left[number] -= 1
        trail.append(player)


def _path(nearer_rings: list[int], cell: int) -> list[int]:
    """The cells of a shortest walk that ends on `cell`, without the one where it begins."""
    path: list[int] = []
    for ring in reversed(nearer_rings):
        path.insert(0, cell)
        cell = next(cell + d for d in _GRID.directions if has(ring, cell + d))
    return path
