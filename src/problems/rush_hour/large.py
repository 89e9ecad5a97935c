"""Makes the hard suite's 8x8 puzzles, each with a shortest solution.

Pieces are put in the way of the best solution, one at a time, for as long as a small search can still find the next
best. More are then put where that solution never goes. They can't make it shorter and don't stop it, so it stays a
shortest one, but they multiply the positions that a search has to look at.
"""

from collections.abc import Callable
from random import Random

from problems.rush_hour.board import LARGE_SIDE, Piece, Puzzle, exit_row, family, relettered, written
from problems.rush_hour.generator import random_piece
from problems.rush_hour.solver import Layout

FEWEST_STEPS = 15

_SEARCH_LIMIT = 2000
_SEARCHES, _PLACINGS, _FILLINGS = 24, 150, 40
_PIECES_IN_ALL = 18
_EXIT_ROW = range(exit_row(LARGE_SIDE) * LARGE_SIDE, (exit_row(LARGE_SIDE) + 1) * LARGE_SIDE)


def generate(rng: Random, wanted: Callable[[bytes], bool]) -> Puzzle | None:
    pieces = [Piece(_EXIT_ROW[0], 2, 1)]
    solution = Layout(LARGE_SIDE, pieces, []).fewest_steps() or []
    for _ in range(_SEARCHES):
        taken = {cell for piece in pieces for cell in piece.cells}
        if len(pieces) > 1:
            # Counting the pieces in the red car's way must say little about a solution, or that alone guides a search.
            taken.update(_EXIT_ROW)
        obstacle = _placed(rng, taken, _entered(pieces, solution))
        if obstacle is None or len(pieces) == _PIECES_IN_ALL:
            break
        harder = Layout(LARGE_SIDE, [*pieces, obstacle], []).fewest_steps([_SEARCH_LIMIT])
        if harder and len(harder) > len(solution):
            pieces, solution = [*pieces, obstacle], harder
    if len(solution) < FEWEST_STEPS:
        return None
    for _ in range(_FILLINGS):
        board = relettered(written(LARGE_SIDE, _filled(rng, pieces, solution), []))
        if wanted(family(board)):
            return {"board": board, "solution": solution}
    return None


def _filled(rng: Random, pieces: list[Piece], solution: list[int]) -> list[Piece]:
    taken = _entered(pieces, solution).union(*(piece.cells for piece in pieces))
    while len(pieces) < _PIECES_IN_ALL and (piece := _placed(rng, taken)):
        pieces = [*pieces, piece]
        taken.update(piece.cells)
    return pieces


def _placed(rng: Random, taken: set[int], across: set[int] | None = None) -> Piece | None:
    for _ in range(_PLACINGS):
        piece = random_piece(rng, LARGE_SIDE)
        if taken.isdisjoint(piece.cells) and (across is None or not across.isdisjoint(piece.cells)):
            return piece
    return None


def _entered(pieces: list[Piece], solution: list[int]) -> set[int]:
    """The cells that a solution moves pieces into. Its actions name each piece by its first cell."""
    by_first = {piece.first: piece for piece in pieces}
    entered: set[int] = set()
    for action in solution:
        first, length, stride = by_first.pop(action >> 1)
        moved = Piece(first + stride if action & 1 else first - stride, length, stride)
        by_first[moved.first] = moved
        entered.update(moved.cells)
    return entered
