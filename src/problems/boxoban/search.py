"""The solver's inner loop, compiled with numba: A* over pushes. A push costs one step, plus the walk to it.

A cell is live if a box on it can reach a goal. Floor cells are numbered with the live ones first, and the boxes are the
bits of one integer. The last number stands for every wall, and is its own neighbour.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..compiling import compiled

Integers: TypeAlias = NDArray[np.int64]

FAR = 1 << 20
"""This stands for infinity: no solution has so many steps."""

_MOST_MATCHED = 7  # Matching takes 2 ** boxes steps a position.
_BIT_COUNT = np.array([bits.bit_count() for bits in range(1 << _MOST_MATCHED)])
_HASH_BITS, _CACHE_BITS, _HASH_FACTOR = 16, 12, 0x2545F4914F6CDD1D
_BOXES, _PLAYER, _STEPS, _ESTIMATE, _PARENT, _ACTION, _SAME_HASH, _SAME_TOTAL, _FIELDS = range(9)
_SUPERSEDED = -1


@compiled
def _heuristic(cells: Integers, pushes: Integers, least: Integers) -> int:
    """Return a lower bound on the pushes left: the cheapest matching of boxes to goals. `least` is scratch space."""
    count = pushes.shape[1]
    if count > _MOST_MATCHED:
        total = 0
        for cell in cells[:count]:
            nearest = FAR
            for goal in range(count):
                nearest = min(nearest, pushes[cell, goal])
            total += nearest
        return total
    # For each set of goals, the least cost of filling it with the first boxes.
    for goals in range(1, 1 << count):
        cell, best, rest = cells[_BIT_COUNT[goals] - 1], FAR, goals
        while rest:
            lowest = rest & -rest
            best = min(best, least[goals ^ lowest] + pushes[cell, _BIT_COUNT[lowest - 1]])
            rest ^= lowest
        least[goals] = best
    return int(least[(1 << count) - 1])


@compiled
def _deadlocks(neighbours: Integers, live: int, goals: int) -> Integers:
    """Return, for each live cell, the boxes that would fill each 2x2 block around it, with one of them off its goal.

    Where a block can't be such a deadlock, it has all bits set.
    """
    wall, blocks = len(neighbours) - 1, np.full((live, 4), -1)
    for box in range(live):
        for block in range(4):
            vertical, horizontal = block // 2, 2 + block % 2
            a, b = neighbours[box, vertical], neighbours[box, horizontal]
            boxes = 0
            for cell in (box, a, b, neighbours[a, horizontal] if a != wall else neighbours[b, vertical]):
                boxes |= 1 << cell if cell < live else 0 if cell == wall else -1
            if boxes & ~goals:
                blocks[box, block] = boxes
    return blocks


@compiled
def search(
    neighbours: Integers, pushes: Integers, boxes: int, goals: int, player: int, most_steps: int, most_positions: int
) -> list[tuple[int, int]]:
    """Return the pushes of a shortest solution, last first, each as the box's cell and the action.

    The list is empty if no solution is found. `neighbours[cell, action]` is the cell that an action leads to, and
    `pushes[cell, goal]` is the number of pushes that take a lone box from the cell to the goal.
    """
    live, count = pushes.shape
    wall = len(neighbours) - 1
    positions = np.empty((most_positions + 1, _FIELDS), np.int64)  # Row 0 stands for none.
    newest_with_hash = np.zeros(1 << _HASH_BITS, np.int32)
    newest_with_total = np.zeros(most_steps + 1, np.int32)  # The frontier, by steps so far plus the estimate.
    solid, walk, queue = np.zeros(wall + 1, np.int64), np.zeros(wall + 1, np.int64), np.zeros(wall + 1, np.int64)
    cells, least = np.zeros(count + 1, np.int64), np.zeros(1 << _MOST_MATCHED, np.int64)
    estimates = np.zeros((1 << _CACHE_BITS, 2), np.int64)  # A cache of boxes, each with their heuristic.
    deadlocks = _deadlocks(neighbours, live, goals)
    solid[wall] = 1

    positions[1] = 0
    positions[1, _BOXES], positions[1, _PLAYER] = boxes, player
    stored, newest_with_total[0], least_total = 1, 1, 0
    solution = [(0, 0) for _ in range(0)]  # Tells numba the type.
    # A push lowers the estimate by one at most, so the least total never falls.
    while least_total <= most_steps:
        here = np.int64(newest_with_total[least_total])
        if not here:
            least_total += 1
            continue
        newest_with_total[least_total] = positions[here, _SAME_TOTAL]
        boxes, player, steps = positions[here, _BOXES], positions[here, _PLAYER], positions[here, _STEPS]
        if steps == _SUPERSEDED:
            continue
        if boxes == goals:
            while here != 1:
                solution.append((positions[here, _PLAYER], positions[here, _ACTION]))
                here = positions[here, _PARENT]
            break

        # These loops count where they could branch, since the processor would guess wrong half of the time.
        number = 0
        for cell in range(live):
            solid[cell], cells[number] = boxes >> cell & 1, cell
            number += solid[cell]
        for cell in range(wall + 1):
            walk[cell] = -solid[cell]  # Steps to the cell, plus one for the push; 0 while unreached.
        walk[player], queue[0], head, tail = 1, player, 0, 1
        while head < tail:
            cell = queue[head]
            further = walk[cell] + 1
            head += 1
            for action in range(4):
                beside = neighbours[cell, action]
                is_new = walk[beside] == 0
                walk[beside] += further * is_new
                queue[tail] = beside
                tail += is_new

        for number in range(count):
            box = cells[number]
            solid[box] = 0
            for action in range(4):
                target, cost = neighbours[box, action], walk[neighbours[box, action ^ 1]]
                if cost <= 0 or target >= live or solid[target]:
                    continue
                moved = boxes ^ 1 << box ^ 1 << target
                slot = (moved * _HASH_FACTOR + box) * _HASH_FACTOR >> 64 - _HASH_BITS & (1 << _HASH_BITS) - 1
                there = np.int64(newest_with_hash[slot])
                while there and (positions[there, _BOXES] != moved or positions[there, _PLAYER] != box):
                    there = positions[there, _SAME_HASH]
                if there:
                    if positions[there, _STEPS] <= steps + cost:
                        continue
                    positions[there, _STEPS], estimate = _SUPERSEDED, positions[there, _ESTIMATE]
                else:
                    is_frozen = False
                    for block in range(4):
                        is_frozen |= deadlocks[target, block] & ~moved == 0
                    if is_frozen:
                        continue
                    line = moved * _HASH_FACTOR >> 64 - _CACHE_BITS & (1 << _CACHE_BITS) - 1
                    if estimates[line, 0] != moved:
                        cells[number] = target
                        estimates[line, 0], estimates[line, 1] = moved, _heuristic(cells, pushes, least)
                    estimate = estimates[line, 1]
                total = steps + cost + estimate
                if total > most_steps:
                    continue
                if stored == most_positions:
                    return solution
                stored += 1
                positions[stored, _BOXES], positions[stored, _PLAYER] = moved, box
                positions[stored, _STEPS], positions[stored, _ESTIMATE] = steps + cost, estimate
                positions[stored, _PARENT], positions[stored, _ACTION] = here, action
                positions[stored, _SAME_HASH], newest_with_hash[slot] = newest_with_hash[slot], stored
                positions[stored, _SAME_TOTAL], newest_with_total[total] = newest_with_total[total], stored
            solid[box], cells[number] = 1, box
    return solution
