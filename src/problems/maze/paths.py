"""Shortest paths. A layout is a list of equally long rows of `#` (wall) and `.` (floor)."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import TypeAlias, TypedDict

Layout: TypeAlias = list[str]

MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}

_AS_BITS = str.maketrans("#.", "01")


class Start(TypedDict):
    layout: Layout
    start: list[int]
    goal: list[int]


class Floor:
    """A layout's floor as the bits of an integer, so that a search takes a whole level in one step."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        # A wall after each row keeps a step to the side from wrapping round.
        self._stride, self._text = len(layout[0]) + 1, "#".join(layout)
        self._bits = int(self._text.translate(_AS_BITS)[::-1], 2)

    def cells(self) -> list[int]:
        return [cell for cell, character in enumerate(self._text) if character == "."]

    def cell(self, position: Sequence[int]) -> int:
        return position[0] * self._stride + position[1]

    def pair(self, start: int, goal: int) -> Start:
        return {
            "layout": list(self.layout),
            "start": list(divmod(start, self._stride)),
            "goal": list(divmod(goal, self._stride)),
        }

    def rings(self, origin: int) -> Iterator[int]:
        """The cells that are 0, 1, 2, ... moves from `origin`."""
        ring, unreached, stride = 1 << origin, self._bits, self._stride
        while ring:
            yield ring
            unreached ^= ring
            ring = (ring << 1 | ring >> 1 | ring << stride | ring >> stride) & unreached

    def within(self, origin: int, levels: range) -> int:
        return sum(islice(self.rings(origin), levels.start, levels.stop))

    def is_connected(self) -> bool:
        return sum(self.rings(self._text.index("."))) == self._bits

    def path(self, start: int, goal: int) -> list[int] | None:
        nearer: list[int] = []
        for ring in self.rings(goal):
            if ring >> start & 1:
                break
            nearer.append(ring)
        else:
            return None
        actions, offsets = [], [self.cell(move) for move in MOVES.values()]
        for ring in reversed(nearer):
            actions.append(next(a for a, by in enumerate(offsets) if start + by >= 0 and ring >> start + by & 1))
            start += offsets[actions[-1]]
        return actions


class Pairs:
    """The ordered pairs of cells that begin at one of `origins` and have one of some levels, by number."""

    def __init__(self, floor: Floor, levels: range, origins: Sequence[int]) -> None:
        self._floor, self._origins = floor, origins
        self._goals = [floor.within(origin, levels) for origin in origins]
        self._before = [0, *accumulate(goals.bit_count() for goals in self._goals)]

    def __len__(self) -> int:
        return self._before[-1]

    def __getitem__(self, number: int) -> Start:
        row = bisect_right(self._before, number) - 1
        return self._floor.pair(self._origins[row], _nth_bit(self._goals[row], number - self._before[row]))


def _nth_bit(bits: int, n: int) -> int:
    return bisect_right(range(bits.bit_length()), n, key=lambda place: (bits & (2 << place) - 1).bit_count())


def shortest_path(start: Start) -> list[int] | None:
    floor = Floor(start["layout"])
    return floor.path(floor.cell(start["start"]), floor.cell(start["goal"]))


def level_of(start: Start) -> int:
    """The length of the shortest path, which every start has."""
    floor = Floor(start["layout"])
    goal = 1 << floor.cell(start["goal"])
    return next(level for level, ring in enumerate(floor.rings(floor.cell(start["start"]))) if ring & goal)
