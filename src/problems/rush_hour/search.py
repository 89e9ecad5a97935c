"""The compiled searches. A position is one integer, with each piece's place in its lane in three bits.

`masks[piece, place]` has a bit for each cell that the piece covers there, and is 0 where it can't be: off the board or
on a wall. Piece 0 is the red car, and `goal` is its place at the exit.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from problems.compiling import compiled, inlined

Numbers: TypeAlias = NDArray[np.int64]

SOLVED, UNSOLVABLE, TOO_LARGE = range(3)
_MOST_PIECES = 21  # In 63 bits.

_MOST_NEIGHBOURS = 6 * _MOST_PIECES
_LONGEST_SOLUTION = 1000


@compiled
def _hash_table(limit: int) -> NDArray[np.int32]:
    size = 1
    while size < 2 * (limit + _MOST_NEIGHBOURS):
        size *= 2
    return np.full(size, -1, np.int32)


@inlined
def _slot(table: NDArray[np.int32], positions: Numbers, position: int) -> Any:
    """Where the table has a position's number, or would have it."""
    slot = ((position ^ position >> 29) * 0x2545F4914F6CDD1D >> 32) & (len(table) - 1)
    while table[slot] >= 0 and positions[table[slot]] != position:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compiled
def _neighbours(masks: Numbers, position: int, reach: int, found: Numbers) -> int:
    """Put in `found` all that a slide of up to `reach` cells leads to, and return how many there are."""
    occupied = count = 0
    for piece in range(len(masks)):
        occupied |= masks[piece, position >> 3 * piece & 7]
    for piece in range(len(masks)):
        place = position >> 3 * piece & 7
        others = occupied ^ masks[piece, place]
        for way in (-1, 1):
            for distance in range(1, reach + 1):
                target = place + way * distance
                if target < 0 or not masks[piece, target] or masks[piece, target] & others:
                    break
                found[count] = position + (target - place << 3 * piece)
                count += 1
    return count


@inlined
def _estimate(floors: Numbers, position: int) -> int:
    total = 0
    for piece in range(floors.shape[1]):
        total += floors[position & 7, piece, position >> 3 * piece & 7]
    return total


@compiled
def shortest(masks: Numbers, floors: Numbers, start: int, goal: int, reach: int, limit: int) -> tuple[int, Numbers]:
    """A*, over at most `limit` positions. Return how it ended, and the positions of a shortest solution.

    `floors[red's place, piece, place]` is the fewest slides that the piece has yet to make.
    """
    room = limit + _MOST_NEIGHBOURS
    table, found = _hash_table(limit), np.empty(_MOST_NEIGHBOURS, np.int64)
    positions, parents = np.empty(room, np.int64), np.empty(room, np.int32)
    # The open positions of each estimated length form a stack, linked through `below`.
    costs, below, tops = np.empty(room, np.int32), np.empty(room, np.int32), np.full(_LONGEST_SOLUTION, -1, np.int32)
    positions[0], parents[0], costs[0], below[0] = start, -1, 0, -1
    table[_slot(table, positions, start)] = tops[_estimate(floors, start)] = 0
    count = 1
    for length in range(_LONGEST_SOLUTION - 2):
        while tops[length] >= 0:
            node = tops[length]
            tops[length] = below[node]
            if table[_slot(table, positions, positions[node])] != node:
                continue  # A shorter way here has been found since.
            if positions[node] & 7 == goal:
                path = np.empty(costs[node] + 1, np.int64)
                while node >= 0:
                    path[costs[node]] = positions[node]
                    node = parents[node]
                return SOLVED, path
            if count > limit:
                return TOO_LARGE, found[:0]
            cost = costs[node] + 1
            for index in range(_neighbours(masks, positions[node], reach, found)):
                position = found[index]
                slot = _slot(table, positions, position)
                if table[slot] < 0 or cost < costs[table[slot]]:
                    estimate = cost + _estimate(floors, position)
                    positions[count], parents[count], costs[count], below[count] = position, node, cost, tops[estimate]
                    table[slot] = tops[estimate] = count
                    count += 1
    return UNSOLVABLE, found[:0]


@compiled
def cluster(masks: Numbers, start: int, goal: int, limit: int) -> tuple[Numbers, Numbers]:
    """Every position that can be reached, with the fewest moves that solve it, easiest first.

    Both are empty if none is solved, or if there are more than `limit`.
    """
    table, found = _hash_table(limit), np.empty(_MOST_NEIGHBOURS, np.int64)
    positions = np.empty(limit + _MOST_NEIGHBOURS, np.int64)
    positions[0] = start
    table[_slot(table, positions, start)] = 0
    count, done = 1, 0
    while done < count:
        for index in range(_neighbours(masks, positions[done], 1, found)):
            slot = _slot(table, positions, found[index])
            if table[slot] < 0:
                positions[count], table[slot] = found[index], count
                count += 1
        if count > limit:
            return found[:0], found[:0]
        done += 1

    # Every move can be taken back, so the distances spread from the solved positions.
    moves, queue = np.full(count, -1, np.int64), np.empty(count, np.int64)
    queued = done = 0
    for node in range(count):
        if positions[node] & 7 == goal:
            moves[node], queue[queued] = 0, node
            queued += 1
    while done < queued:
        for index in range(_neighbours(masks, positions[queue[done]], 7, found)):
            node = table[_slot(table, positions, found[index])]
            if moves[node] < 0:
                moves[node], queue[queued] = moves[queue[done]] + 1, node
                queued += 1
        done += 1
    return positions[queue[:queued]], moves[queue[:queued]]
