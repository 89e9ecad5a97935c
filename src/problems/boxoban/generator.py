"""Makes solvable levels by playing backwards from the solved position.

Cells are numbered row by row, and a set of cells is a bitboard: the bits of one integer.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from random import Random
from typing import NamedTuple

from ..chance import pick, sample
from .rules import MOVES, Level, LevelWithSolution, family


def has(cells: int, cell: int) -> bool:
    """Return whether a bitboard holds a cell."""
    return bool(cells >> cell & 1)


def cells_of(cells: int) -> list[int]:
    """List the cells of a bitboard."""
    found = []
    while cells:
        found.append(highest := cells.bit_length() - 1)
        cells ^= 1 << highest
    return found[::-1]


def distance_to(cell: int, frontiers: list[int]) -> int:
    """Return the walking distance to a cell, given the frontiers of a search that reached it."""
    distance = 0
    while not frontiers[distance] >> cell & 1:
        distance += 1
    return distance


class Grid:
    """Bitboard operations on a square whose outermost cells are wall."""

    def __init__(self, side: int) -> None:
        self.side = side
        self.directions = [down * side + right for down, right in MOVES.values()]
        self.interior = sum(1 << row * side + column for row in range(1, side - 1) for column in range(1, side - 1))

    @cached_property
    def _strokes(self) -> dict[int, list[int]]:
        """For each cell that is not on the border, the floor that each brush paints there."""
        side = self.side
        brushes = ((0, 1), (0, side), (0, 1, side), (0, -1, side), (0, 1, side, side + 1), (-1, 0, 1), (-side, 0, side))
        return {
            cell: [sum(1 << cell + offset for offset in brush) & self.interior for brush in brushes]
            for cell in cells_of(self.interior)
        }

    def inner_cell(self, rng: Random) -> int:
        """Choose a random cell that is not on the border."""
        inner = range(1, self.side - 1)
        return pick(rng, inner) * self.side + pick(rng, inner)

    def carve(self, rng: Random, size: int) -> int:
        """Carve a connected floor of at least `size` cells, by a random walk that tends to go straight."""
        strokes, directions, random = self._strokes, self.directions, rng.random
        floor, cell, direction = 0, self.inner_cell(rng), pick(rng, directions)
        brushes = len(strokes[cell])
        while floor.bit_count() < size:  # `pick` is written out, as most floors are carved only to be turned down.
            floor |= strokes[cell][int(random() * brushes)]
            if random() < 0.3:
                direction = directions[int(random() * 4)]
            while cell + direction not in strokes:
                direction = directions[int(random() * 4)]
            cell += direction
        return floor

    def goal_spots(self, floor: int) -> list[int]:
        """List the cells that have room for a box to be pulled off them."""
        spots = 0
        for step in (1, self.side):
            spots |= floor >> step & floor >> 2 * step | floor << step & floor << 2 * step
        return cells_of(floor & spots)

    def frontiers(self, player: int, free: int) -> tuple[list[int], int]:
        """Search breadth first from the player. Return the cells at each distance, and all the cells reached."""
        frontier, side = 1 << player, self.side
        frontiers, unreached = [frontier], free ^ frontier
        while frontier := (frontier << 1 | frontier >> 1 | frontier << side | frontier >> side) & unreached:
            frontiers.append(frontier)
            unreached ^= frontier
        return frontiers, free ^ unreached

    def manhattan(self, a: int, b: int) -> int:
        side = self.side
        return abs(a // side - b // side) + abs(a % side - b % side)

    @cached_property
    def distances(self) -> list[list[int]]:
        """The Manhattan distance between each two cells."""
        cells = range(self.side**2)
        return [[self.manhattan(a, b) for b in cells] for a in cells]

    def level(self, floor: int, goals: Iterable[int], boxes: Iterable[int] = (), player: int | None = None) -> Level:
        """Write a position in the usual characters."""
        side = self.side
        cells = list(f"{floor:0{side * side}b}"[::-1].replace("0", "#").replace("1", " "))
        for cell in goals:
            cells[cell] = "."
        for cell in boxes:
            cells[cell] = "*" if cells[cell] == "." else "$"
        if player is not None:
            cells[player] = "+" if cells[player] == "." else "@"
        text = "".join(cells)
        return [text[row : row + side] for row in range(0, side * side, side)]


SIDE, BOXES = 10, 4
LONGEST_SOLUTION = 100
"""Every level of `generate` and `generate_small` has a solution of at most this many steps."""

_GRID, _SMALL_GRID = Grid(SIDE), Grid(7)
_SMALL_BOXES, _SMALL_PULLS_A_BOX = (1, 2, 3), (1, 2, 3, 4)
_REVERSE_PLAYS = 4


class _Parameters(NamedTuple):
    grid: Grid
    floor_cells: range
    boxes: int
    least_distance: int
    most_pulls: int


def generate(rng: Random, wanted: Callable[[bytes], bool]) -> Level | None:
    """Try to make a 10x10 level with four boxes, like Boxoban's. Return None if it is too easy or not `wanted`."""
    return _level(rng, wanted, _Parameters(_GRID, range(26, 40), BOXES, least_distance=9, most_pulls=LONGEST_SOLUTION))


def generate_small(rng: Random, wanted: Callable[[bytes], bool]) -> Level | None:
    """Try to make a 7x7 level with one to three boxes.

    The levels form a curriculum: random play solves some of the easiest, from which a learner can work up.
    """
    boxes = pick(rng, _SMALL_BOXES)
    pulls = boxes * pick(rng, _SMALL_PULLS_A_BOX)
    return _level(rng, wanted, _Parameters(_SMALL_GRID, range(14, 22), boxes, least_distance=boxes, most_pulls=pulls))


def _level(rng: Random, wanted: Callable[[bytes], bool], parameters: _Parameters) -> Level | None:
    grid = parameters.grid
    floor = grid.carve(rng, pick(rng, parameters.floor_cells))
    spots = grid.goal_spots(floor)
    if len(spots) < parameters.boxes:
        return None
    goals = sample(rng, spots, parameters.boxes)
    if not wanted(family(grid.level(floor, goals))):
        return None
    distance, boxes, player = max(_play_backwards(rng, parameters, floor, goals) for _ in range(_REVERSE_PLAYS))
    return grid.level(floor, goals, boxes, player) if distance >= parameters.least_distance else None


def _play_backwards(rng: Random, parameters: _Parameters, floor: int, goals: list[int]) -> tuple[int, list[int], int]:
    """Pull boxes at random. Return the greatest distance from the goals, with the boxes and the player there."""
    grid, pulls_left = parameters.grid, parameters.most_pulls
    boxes, on_goals, directions = list(goals), sum(1 << goal for goal in goals), grid.directions
    to_goals = [*zip(*[grid.distances[goal] for goal in goals], strict=True)]  # From each cell to each goal.
    free = floor & ~on_goals
    player = pick(rng, cells_of(free))
    steps, best = 0, (0, boxes, player)
    while True:
        frontiers, reached = grid.frontiers(player, free)
        if steps + len(frontiers) >= LONGEST_SOLUTION:
            return best
        if free & on_goals == on_goals and (standing := reached & ~on_goals):
            table = [to_goals[box] for box in boxes]
            distance = sum(map(min, table)) + sum(map(min, zip(*table, strict=True)))
            if distance // 2 > best[0]:
                best = distance // 2, list(boxes), pick(rng, cells_of(standing))
        pulls: list[tuple[int, int]] = []
        for number, box in enumerate(boxes):
            for d in directions:
                if reached >> box + d & 1 and free >> box + 2 * d & 1:
                    # Boxes that still stand on a goal come first, then pulls that lead away.
                    leads_away = to_goals[box + d][number] > to_goals[box][number]
                    pulls += [(number, d)] * (6 if on_goals >> box & 1 else 3 if leads_away else 1)
        if not pulls or not pulls_left:
            return best
        pulls_left -= 1
        number, d = pick(rng, pulls)
        box = boxes[number]
        steps += 1 + distance_to(box + d, frontiers)
        free ^= 1 << box | 1 << box + d
        boxes[number], player = box + d, box + 2 * d


# The hard suite's levels.

LARGE_SIDE, LARGE_BOXES = 15, 9
LONGEST_LARGE_SOLUTION = 120
LETTERS = "".join(name[0] for name in MOVES)

_LARGE_GRID = Grid(LARGE_SIDE)
_LARGE_FLOOR_CELLS = range(85, 105)
_GOAL_AREA = 3 * LARGE_BOXES  # Goals that lie close together must be filled in the right order.
_PULLS_PER_BOX = range(4, 8)
_MOST_LEFT_ON_GOALS = 1


def generate_large(rng: Random, wanted: Callable[[bytes], bool]) -> LevelWithSolution | None:
    """Try to make a level of the hard suite, together with a solution.

    The solution reverses a backward play that wastes few steps: it always makes the nearest pull that takes a box
    further from its goal.
    """
    floor = _LARGE_GRID.carve(rng, pick(rng, _LARGE_FLOOR_CELLS))
    spots = _LARGE_GRID.goal_spots(floor)
    centre = pick(rng, spots)
    goals = sample(rng, sorted(spots, key=lambda cell: _LARGE_GRID.manhattan(cell, centre))[:_GOAL_AREA], LARGE_BOXES)
    if not wanted(family(_LARGE_GRID.level(floor, goals))):
        return None
    boxes, trail = _pull_boxes_away(rng, floor, goals)
    if len(set(boxes) & set(goals)) > _MOST_LEFT_ON_GOALS:
        return None
    witness = "".join(
        LETTERS[_LARGE_GRID.directions.index(trail[n - 1] - trail[n])] for n in range(len(trail) - 1, 0, -1)
    )
    return {"level": _LARGE_GRID.level(floor, goals, boxes, trail[-1]), "witness": witness}


def _pull_boxes_away(rng: Random, floor: int, goals: list[int]) -> tuple[list[int], list[int]]:
    """Return where the boxes end, and each cell that the player stands on from the first pull."""
    boxes, pulls_left = list(goals), [pick(rng, _PULLS_PER_BOX) for _ in goals]
    free = floor & ~sum(1 << goal for goal in goals)
    player, trail = pick(rng, cells_of(free)), list[int]()
    while True:
        frontiers, reached = _LARGE_GRID.frontiers(player, free)
        pulls = [
            (distance_to(box + d, frontiers), rng.random(), number, d)
            for number, (box, goal) in enumerate(zip(boxes, goals, strict=True))
            if pulls_left[number]
            for d in _LARGE_GRID.directions
            if has(reached, box + d)
            and has(free, box + 2 * d)
            and _LARGE_GRID.manhattan(box + d, goal) > _LARGE_GRID.manhattan(box, goal)
        ]
        if not pulls:
            return boxes, trail
        walk, _, number, d = min(pulls)
        if len(trail) + walk > LONGEST_LARGE_SOLUTION:
            return boxes, trail
        box = boxes[number]
        trail += _path(frontiers[:walk], box + d) if trail else [box + d]
        free ^= 1 << box | 1 << box + d
        boxes[number], player = box + d, box + 2 * d
        pulls_left[number] -= 1
        trail.append(player)


def _path(nearer_frontiers: list[int], cell: int) -> list[int]:
    """Return the cells of a shortest walk that ends on `cell`, without the one where it begins."""
    path: list[int] = []
    for frontier in reversed(nearer_frontiers):
        path.insert(0, cell)
        cell = next(cell + d for d in _LARGE_GRID.directions if has(frontier, cell + d))
    return path
