"""Makes solvable levels by playing backwards from the solved position."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from problems.boxoban.grid import Grid, cells_of, distance_to
from problems.boxoban.rules import Level
from problems.boxoban.symmetry import family
from problems.chance import pick, sample

SIDE, BOXES = 10, 4
LONGEST_SOLUTION = 100
"""Every level has a solution of at most this many steps."""

_GRID, _SMALL_GRID = Grid(SIDE), Grid(7)
_SMALL_BOXES, _SMALL_PULLS_A_BOX = (1, 2, 3), (1, 2, 3, 4)
_REVERSE_PLAYS = 4


class _Recipe(NamedTuple):
    grid: Grid
    floor_cells: range
    boxes: int
    least_distance: int
    most_pulls: int


def generate(rng: Random, wanted: Callable[[bytes], bool]) -> Level | None:
    return _level(rng, wanted, _Recipe(_GRID, range(26, 40), BOXES, least_distance=9, most_pulls=LONGEST_SOLUTION))


def generate_small(rng: Random, wanted: Callable[[bytes], bool]) -> Level | None:
    """The mix is a curriculum: chance solves some of the easiest, from which a learner can work up."""
    boxes = pick(rng, _SMALL_BOXES)
    pulls = boxes * pick(rng, _SMALL_PULLS_A_BOX)
    return _level(rng, wanted, _Recipe(_SMALL_GRID, range(14, 22), boxes, least_distance=boxes, most_pulls=pulls))


def _level(rng: Random, wanted: Callable[[bytes], bool], recipe: _Recipe) -> Level | None:
    grid = recipe.grid
    floor = grid.carve(rng, pick(rng, recipe.floor_cells))
    spots = grid.goal_spots(floor)
    if len(spots) < recipe.boxes:
        return None
    goals = sample(rng, spots, recipe.boxes)
    if not wanted(family(grid.level(floor, goals))):
        return None
    distance, boxes, player = max(_play_backwards(rng, recipe, floor, goals) for _ in range(_REVERSE_PLAYS))
    return grid.level(floor, goals, boxes, player) if distance >= recipe.least_distance else None


def _play_backwards(rng: Random, recipe: _Recipe, floor: int, goals: list[int]) -> tuple[int, list[int], int]:
    """Pull boxes at random. Return how far from the goals they got at best, with that position."""
    grid, pulls_left = recipe.grid, recipe.most_pulls
    boxes, on_goals, apart = list(goals), sum(1 << goal for goal in goals), grid.apart
    free = floor & ~on_goals
    player = pick(rng, cells_of(free))
    steps, best = 0, (0, boxes, player)
    while True:
        rings, reached = grid.rings(player, free)
        if steps + len(rings) >= LONGEST_SOLUTION:
            return best
        if free & on_goals == on_goals and (standing := reached & ~on_goals):
            distance = sum(min(apart(box, goal) for goal in goals) for box in boxes)
            distance += sum(min(apart(box, goal) for box in boxes) for goal in goals)
            if distance // 2 > best[0]:
                best = distance // 2, list(boxes), pick(rng, cells_of(standing))
        pulls = [
            (number, d)
            for number, box in enumerate(boxes)
            for d in grid.directions
            if reached >> box + d & 1 and free >> box + 2 * d & 1
            # Boxes that still stand on a goal come first, then pulls that lead away.
            for _ in range(
                6 if on_goals >> box & 1 else 3 if apart(box + d, goals[number]) > apart(box, goals[number]) else 1
            )
        ]
        if not pulls or not pulls_left:
            return best
        pulls_left -= 1
        number, d = pick(rng, pulls)
        box = boxes[number]
        steps += 1 + distance_to(box + d, rings)
        free ^= 1 << box | 1 << box + d
        boxes[number], player = box + d, box + 2 * d
