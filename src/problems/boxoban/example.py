"""Solves Sokoban by best-first search over pushes, and plays the solution as one plan.

Cells are numbered row by row, and a set of cells is the bits of an integer.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import permutations, takewhile
from typing import Any

GREED = 10  # How many steps a push nearer to the goals is worth. Lower finds shorter solutions, slowly.
MOST_POSITIONS = 150_000
FAR = 1000

Position = tuple[int, int]  # The player's cell, and the boxes.


def cells_of(bits: int) -> list[int]:
    cells = []
    while bits:
        cells.append(bits.bit_length() - 1)
        bits ^= 1 << cells[-1]
    return cells


class Search:
    def __init__(self, frame: list[list[int]]) -> None:
        cells = [code for row in frame for code in row]
        self.width = len(frame[0])
        self.moves = (-self.width, self.width, -1, 1)
        self.floor, self.goals, boxes, player = (
            sum(1 << cell for cell, code in enumerate(cells) if code in codes)
            for codes in ((1, 2, 3, 4, 5, 6), (2, 3, 6), (3, 4), (5, 6))
        )
        self.start = player.bit_length() - 1, boxes
        tables = [self.pushes_to_goal(goal) for goal in cells_of(self.goals)]
        self.costs = {cell: [table.get(cell, FAR) for table in tables] for cell in cells_of(self.floor)}
        self.alive = sum(1 << cell for cell in set().union(*tables))
        self.estimates: dict[int, int] = {}

    def pushes_to_goal(self, goal: int) -> dict[int, int]:
        """From each cell, with no other box in the way. A box in none of these tables is lost."""
        pushes, queue = {goal: 0}, [goal]
        for cell in queue:
            for move in self.moves:
                if cell + move not in pushes and self.floor >> cell + move & 1 and self.floor >> cell + 2 * move & 1:
                    pushes[cell + move] = pushes[cell] + 1
                    queue.append(cell + move)
        return pushes

    def estimate(self, boxes: int) -> int:
        """The pushes of the best matching of boxes to goals; a greedy one if there are many."""
        if boxes not in self.estimates:
            costs = [self.costs[box] for box in cells_of(boxes)]
            if len(costs) == 4:  # The usual number, written out for speed.
                a, b, c, d = costs
                best = min([a[i] + b[j] + c[k] + d[m] for i, j, k, m in permutations(range(4))])
            elif len(costs) < 4:
                best = min(sum(map(list.__getitem__, costs, order)) for order in permutations(range(len(costs))))
            else:
                best, unused = 0, set(range(len(costs)))
                for row in sorted(costs, key=min):
                    unused.remove(goal := min(unused, key=row.__getitem__))
                    best += min(row[goal], min(row) + self.width)
            self.estimates[boxes] = best
        return self.estimates[boxes]

    def is_frozen(self, box: int, boxes: int) -> bool:
        """Whether the box is in a 2x2 block of boxes and walls that has a box off its goal."""
        square = 3 | 3 << self.width
        for corner in (box, box - 1, box - self.width, box - self.width - 1):
            block = square << corner
            if not block & self.floor & ~boxes and block & boxes & ~self.goals:
                return True
        return False

    def rings(self, position: Position) -> Iterator[int]:
        """The cells that the player reaches in no steps, in one, in two, ..."""
        ring, unvisited, width = 1 << position[0], self.floor & ~position[1], self.width
        while ring:
            yield ring
            unvisited &= ~ring
            ring = (ring << 1 | ring >> 1 | ring << width | ring >> width) & unvisited

    def pushes(self, position: Position) -> Iterator[tuple[int, int, Position]]:
        """Each push worth trying: its steps with the walk to it, its action, and the new position."""
        boxes, width = position[1], self.width
        room = self.alive & ~boxes
        pushable = (boxes & room << width, boxes & room >> width, boxes & room << 1, boxes & room >> 1)
        standing = (pushable[0] << width, pushable[1] >> width, pushable[2] << 1, pushable[3] >> 1)
        anywhere = standing[0] | standing[1] | standing[2] | standing[3]
        for steps, ring in enumerate(self.rings(position), 1):
            if not ring & anywhere:
                continue
            for action, move in enumerate(self.moves):
                if cells := ring & standing[action]:
                    for cell in cells_of(cells):
                        yield steps, action, (cell + move, boxes ^ 1 << cell + move ^ 1 << cell + 2 * move)

    def walk(self, position: Position, target: int) -> list[int]:
        actions: list[int] = []
        nearer = takewhile(lambda ring: not ring >> target & 1, self.rings(position))
        for ring in reversed(list(nearer)):
            actions.insert(0, next(action for action, move in enumerate(self.moves) if ring >> target - move & 1))
            target -= self.moves[actions[0]]
        return actions

    def solve(self, step_limit: int) -> list[int]:
        """A solution within the limit, or no actions if none was found."""
        best = {self.start: 0}
        came_from: dict[Position, tuple[Position, int]] = {}
        frontier = [(0, 0, self.start)]
        while frontier and len(best) < MOST_POSITIONS:
            _, steps, position = heappop(frontier)
            if position[1] == self.goals:
                plan: list[int] = []
                while position != self.start:
                    before, action = came_from[position]
                    plan[:0] = [*self.walk(before, position[0] - self.moves[action]), action]
                    position = before
                return plan
            if steps > best[position]:
                continue
            for cost, action, after in self.pushes(position):
                box = after[0] + self.moves[action]
                if steps + cost < best.get(after, step_limit + 1) and not self.is_frozen(box, after[1]):
                    estimate = self.estimate(after[1])
                    if estimate < FAR and steps + cost + estimate <= step_limit:
                        best[after], came_from[after] = steps + cost, (position, action)
                        heappush(frontier, (steps + cost + GREED * estimate, steps + cost, after))
        return []


class Controller:
    def act(self, obs: Any) -> dict[str, list[int]]:
        steps_left = obs["info"]["steps_left"]
        return {"plan": Search(obs["frame"]).solve(steps_left) or [0] * steps_left}


def get_controller() -> Controller:
    return Controller()
