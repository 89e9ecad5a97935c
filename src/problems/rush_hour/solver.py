"""Exact answers about a board: the fewest moves, and a solution with the fewest steps. Importing this loads numba."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from problems.rush_hour import search
from problems.rush_hour.board import Piece, exit_row, pieces_of, side_of, walls_of
from problems.rush_hour.search import Numbers

# Most searches are small, and clearing a large table would take longer than they do.
_LIMITS = (4_000, 60_000, 1_000_000, 8_000_000)
_PLACES = 8


def _place(piece: Piece, side: int) -> int:
    return piece.first % side if piece.stride == 1 else piece.first // side


@cache
def _lane(side: int, lowest: Piece) -> tuple[Numbers, Numbers]:
    """The masks and the floors on steps, as `search` wants them, of a piece given at the top or left of its lane."""
    masks, floors = np.zeros(_PLACES, np.uint64), np.zeros((_PLACES, _PLACES), np.int64)
    places = range(side - lowest.length + 1)
    for place in places:
        masks[place] = sum(1 << cell + place * lowest.stride for cell in lowest.cells)
    if lowest.stride > 1:
        # While the red car is left of this column, the piece has yet to get out of the exit's row.
        clear = [place for place in places if not place <= exit_row(side) < place + lowest.length]
        for place in places:
            floors[: max(lowest.first - 1, 0), place] = min(abs(place - other) for other in clear)
    return masks.view(np.int64), floors


class Layout:
    """Pieces, the red car first, and walls, in the form that the searches take."""

    def __init__(self, side: int, pieces: Sequence[Piece], walls: Sequence[int]) -> None:
        places = [_place(piece, side) for piece in pieces]
        self._lowest = [
            Piece(first - place * stride, length, stride)
            for (first, length, stride), place in zip(pieces, places, strict=True)
        ]
        self._side, self._goal = side, side - 2
        self._start = sum(place << 3 * number for number, place in enumerate(places))
        self._masks = np.array([_lane(side, piece)[0] for piece in self._lowest])
        self._masks[self._masks.view(np.uint64) & np.uint64(sum(1 << cell for cell in walls)) != 0] = 0

    @classmethod
    def of(cls, board: str) -> "Layout":
        return cls(side_of(board), pieces_of(board), walls_of(board))

    def pieces_at(self, position: int) -> list[Piece]:
        return [
            Piece(first + (position >> 3 * number & 7) * stride, length, stride)
            for number, (first, length, stride) in enumerate(self._lowest)
        ]

    def cluster(self, limit: int) -> tuple[Numbers, Numbers]:
        positions, moves = search.cluster(self._masks, self._start, self._goal, limit)
        return positions, moves

    def fewest_moves(self) -> int | None:
        """None if there is no solution."""
        path = self._shortest(np.zeros((_PLACES, 0, _PLACES), np.int64), self._side, _LIMITS)
        return None if path is None else len(path) - 1

    def fewest_steps(self, limits: Sequence[int] = _LIMITS) -> list[int] | None:
        """The actions of a shortest solution. None if there is none among so many positions."""
        floors = np.stack([_lane(self._side, piece)[1] for piece in self._lowest], axis=1)
        floors[:, 0] = np.maximum(self._goal - np.arange(_PLACES), 0)
        if (path := self._shortest(floors, 1, limits)) is None:
            return None
        actions = []
        for before, after in pairwise(path):
            number = abs(after - before).bit_length() // 3
            first, _, stride = self._lowest[number]
            actions.append(2 * (first + (before >> 3 * number & 7) * stride) + (after > before))
        return actions

    def _shortest(self, floors: Numbers, reach: int, limits: Sequence[int]) -> list[int] | None:
        for limit in limits:
            outcome, path = search.shortest(self._masks, floors, self._start, self._goal, reach, limit)
            if outcome != search.TOO_LARGE:
                break
        return path.tolist() if outcome == search.SOLVED else None
