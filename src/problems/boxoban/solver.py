"""Finds a solution with the fewest steps. Its bounds are counts, so every machine gives the same answer."""

from functools import lru_cache

import numpy as np

from problems.boxoban.rules import MOVES, Level

MOST_FLOOR_CELLS = 256
MOST_LIVE_CELLS = 64
"""A cell is live if a box on it can reach a goal."""
MOST_POSITIONS = 500_000
MOST_STEPS = 10_000


def solve(level: Level, most_steps: int = MOST_STEPS, most_positions: int = MOST_POSITIONS) -> list[int] | None:
    """The actions; None if there is no solution within `most_steps`, or if the level is past a bound."""
    solution = _solve("".join(level), len(level[0]), min(most_steps, MOST_STEPS), most_positions)
    return None if solution is None else list(solution)


# One episode may ask for its step limit, its difficulty and its optimum.
@lru_cache(maxsize=2048)
def _solve(cells: str, width: int, most_steps: int, most_positions: int) -> bytes | None:
    if "$" not in cells:
        return b""
    moves = [down * width + right for down, right in MOVES.values()]
    player = max(cells.find("@"), cells.find("+"))
    floor = _last_actions(player, {cell for cell, character in enumerate(cells) if character != "#"}, moves).keys()
    boxes = {cell for cell in floor if cells[cell] in "$*"}
    goals = [cell for cell in floor if cells[cell] in ".*+"]
    is_all_in_reach = len(boxes) == len(goals) and cells.count("$") == sum(cells[box] == "$" for box in boxes)
    if len(floor) > MOST_FLOOR_CELLS or not is_all_in_reach:
        return None
    pushes_to = [_pushes_to(goal, set(floor), moves) for goal in goals]
    live = sorted(set().union(*pushes_to))
    if len(live) > MOST_LIVE_CELLS or not boxes.issubset(live):
        return None

    from problems.boxoban.search import FAR, search  # numba takes most of a second to import.

    numbered = [*live, *sorted(floor - live)]
    number, wall = {cell: index for index, cell in enumerate(numbered)}, len(numbered)
    neighbours = [[number.get(cell + move, wall) for move in moves] for cell in numbered]
    pushes = search(
        np.array([*neighbours, [wall] * len(moves)], np.int64),
        np.array([[table.get(cell, FAR) for table in pushes_to] for cell in live], np.int64),
        _signed(sum(1 << number[box] for box in boxes)),
        _signed(sum(1 << number[goal] for goal in goals)),
        number[player],
        most_steps,
        most_positions,
    )
    actions: list[int] = []
    for index, action in reversed(pushes):
        box = numbered[index]
        actions += [*_walk(player, box - moves[action], floor - boxes, moves), action]
        player, boxes = box, boxes - {box} | {box + moves[action]}
    return bytes(actions) or None


def _signed(bits: int) -> int:
    return bits - (bits >> 63 << 64)


def _last_actions(start: int, free: set[int], moves: list[int]) -> dict[int, int]:
    """Each cell that a walk reaches, with the last action of a shortest walk to it."""
    last, queue = {start: 0}, [start]
    for cell in queue:
        for action, move in enumerate(moves):
            if cell + move in free and cell + move not in last:
                last[cell + move] = action
                queue.append(cell + move)
    return last


def _walk(start: int, end: int, free: set[int], moves: list[int]) -> list[int]:
    if start == end:
        return []
    last, actions = _last_actions(start, free, moves), []
    while end != start:
        actions.append(last[end])
        end -= moves[last[end]]
    return actions[::-1]


def _pushes_to(goal: int, floor: set[int], moves: list[int]) -> dict[int, int]:
    """The pushes that take a lone box to the goal, from each cell where some do."""
    pushes, queue = {goal: 0}, [goal]
    for cell in queue:
        for move in moves:
            if cell + move not in pushes and cell + move in floor and cell + 2 * move in floor:
                pushes[cell + move] = pushes[cell] + 1
                queue.append(cell + move)
    return pushes
