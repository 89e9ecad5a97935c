"""Makes solvable levels by playing backwards from the solved position.

Sets of cells are bits of an integer. Only `rng.random()` is used, whose values Python keeps the
same from version to version, so a key lists the same levels everywhere.
"""

from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar

from problems.boxoban.rules import Level
from problems.boxoban.symmetry import family

SIDE, BOXES = 10, 4
LONGEST_SOLUTION = 100
"""Every level has a solution of at most this many steps."""

_FLOOR_CELLS = range(26, 40)
_DIRECTIONS = (-SIDE, SIDE, -1, 1)
_INTERIOR = sum(1 << row * SIDE + column for row in range(1, SIDE - 1) for column in range(1, SIDE - 1))
_BRUSHES = ((0, 1), (0, SIDE), (0, 1, SIDE), (0, -1, SIDE), (0, 1, SIDE, SIDE + 1), (-1, 0, 1), (-SIDE, 0, SIDE))
_REVERSE_PLAYS = 4
_LEAST_DISTANCE = 9

T = TypeVar("T")


def generate(rng: Random, wanted: Callable[[bytes], bool]) -> Level | None:
    floor = _carve(rng)
    # A goal needs room for a box to be pulled off it.
    spots = [
        cell for cell in _cells(floor) if any(_has(floor, cell + d) and _has(floor, cell + 2 * d) for d in _DIRECTIONS)
    ]
    if len(spots) < BOXES:
        return None
    goals = [spots.pop(int(rng.random() * len(spots))) for _ in range(BOXES)]
    if not wanted(family(_as_level(floor, goals, [], None))):
        return None
    distance, boxes, player = max(_play_backwards(rng, floor, goals) for _ in range(_REVERSE_PLAYS))
    return _as_level(floor, goals, boxes, player) if distance >= _LEAST_DISTANCE else None


def _pick(rng: Random, options: Sequence[T]) -> T:
    return options[int(rng.random() * len(options))]


def _has(cells: int, cell: int) -> bool:
    return bool(cells >> cell & 1)


def _cells(cells: int) -> list[int]:
    return [cell for cell, bit in enumerate(bin(cells)[:1:-1]) if bit == "1"]


def _carve(rng: Random) -> int:
    """A connected floor: the trail of a brush on a walk that tends to go straight."""
    size, floor = _pick(rng, _FLOOR_CELLS), 0
    cell = (1 + int(rng.random() * (SIDE - 2))) * SIDE + 1 + int(rng.random() * (SIDE - 2))
    direction = _pick(rng, _DIRECTIONS)
    while floor.bit_count() < size:
        for offset in _pick(rng, _BRUSHES):
            floor |= 1 << cell + offset
        floor &= _INTERIOR
        if rng.random() < 0.3:
            direction = _pick(rng, _DIRECTIONS)
        while not _has(_INTERIOR, cell + direction):
            direction = _pick(rng, _DIRECTIONS)
        cell += direction
    return floor


def _rings(player: int, free: int) -> tuple[list[int], int]:
    """The cells at each walking distance, and all of them together."""
    rings, reached = [1 << player], 1 << player
    while ring := (reached << 1 | reached >> 1 | reached << SIDE | reached >> SIDE) & free & ~reached:
        rings.append(ring)
        reached |= ring
    return rings, reached


def _play_backwards(rng: Random, floor: int, goals: list[int]) -> tuple[int, list[int], int]:
    """Pull boxes at random. Return how far from the goals they got at best, with that position."""
    boxes, on_goals = list(goals), sum(1 << goal for goal in goals)
    free = floor & ~on_goals
    player = _pick(rng, _cells(free))
    steps, best = 0, (0, boxes, player)
    while True:
        rings, reached = _rings(player, free)
        if steps + len(rings) >= LONGEST_SOLUTION:
            return best
        if free & on_goals == on_goals and (standing := reached & ~on_goals):
            distance = sum(min(_apart(box, goal) for goal in goals) for box in boxes)
            distance += sum(min(_apart(box, goal) for box in boxes) for goal in goals)
            if distance // 2 > best[0]:
                best = distance // 2, list(boxes), _pick(rng, _cells(standing))
        pulls = [
            (number, d)
            for number, box in enumerate(boxes)
            for d in _DIRECTIONS
            if reached >> box + d & 1 and free >> box + 2 * d & 1
            # Boxes that still stand on a goal come first, then pulls that lead away.
            for _ in range(
                6 if on_goals >> box & 1 else 3 if _apart(box + d, goals[number]) > _apart(box, goals[number]) else 1
            )
        ]
        if not pulls:
            return best
        number, d = _pick(rng, pulls)
        box = boxes[number]
        steps += 1 + next(distance for distance, ring in enumerate(rings) if ring >> box + d & 1)
        free ^= 1 << box | 1 << box + d
        boxes[number], player = box + d, box + 2 * d


def _apart(a: int, b: int) -> int:
    return abs(a // SIDE - b // SIDE) + abs(a % SIDE - b % SIDE)


def _as_level(floor: int, goals: list[int], boxes: list[int], player: int | None) -> Level:
    cells = list(f"{floor:0{SIDE * SIDE}b}"[::-1].replace("0", "#").replace("1", " "))
    for places, character in ((goals, "."), (boxes, "$"), ([] if player is None else [player], "@")):
        for place in places:
            cells[place] = character
    text = "".join(cells)
    return [text[row : row + SIDE] for row in range(0, SIDE * SIDE, SIDE)]
