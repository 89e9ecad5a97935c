"""Plays Rush Hour by breadth-first search, so that its solutions have the fewest steps.

A position is one integer: a bit for each cell that is covered, and above those, each piece's first cell.
"""

from collections import deque
from typing import Any

EMPTY, WALL = 0, 1  # The red car has the lowest of the other codes.


def solve(frame: list[list[int]]) -> list[int] | None:
    side = len(frame)
    area = side * side
    cells = [code for row in frame for code in row]
    walls = sum(1 << cell for cell, code in enumerate(cells) if code == WALL)

    # For each piece and first cell, the steps from there: the cell entered, the change, the new first cell, the action.
    steps: list[dict[int, list[tuple[int, int, int, int]]]] = []
    firsts, start = [], walls
    for code in sorted(set(cells) - {EMPTY, WALL}):
        first, length = cells.index(code), cells.count(code)
        stride = 1 if cells[first + 1] == code else side
        lowest = first - first % side if stride == 1 else first % side
        places = range(lowest, lowest + (side - length + 1) * stride, stride)
        shape, field = sum(1 << stride * n for n in range(length)), area + area.bit_length() * len(steps)
        bits = {place: shape << place | place << field for place in places}
        lane: dict[int, list[tuple[int, int, int, int]]] = {place: [] for place in places}
        for place in places[:-1]:
            change = bits[place] ^ bits[place + stride]
            lane[place].append((1 << place + length * stride, change, place + stride, 2 * place + 1))
            lane[place + stride].append((1 << place, change, place, 2 * (place + stride)))
        steps.append(lane)
        firsts.append(first)
        start |= bits[first]

    goal = max(steps[0])
    came_from: dict[int, tuple[int, int] | None] = {start: None}
    queue = deque([(start, firsts)])
    while queue:
        position, firsts = queue.popleft()
        if firsts[0] == goal:
            actions = []
            while link := came_from[position]:
                position, action = link
                actions.append(action)
            return actions[::-1]
        for piece, first in enumerate(firsts):
            for entered, change, moved_to, action in steps[piece][first]:
                if not position & entered and (following := position ^ change) not in came_from:
                    came_from[following] = position, action
                    moved = firsts.copy()
                    moved[piece] = moved_to
                    queue.append((following, moved))
    return None


class Controller:
    def act(self, obs: Any) -> Any:
        plan = solve(obs.frame)
        return {"plan": plan} if plan else obs.available_actions[0]


def get_controller() -> Controller:
    return Controller()
