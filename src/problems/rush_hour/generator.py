"""Makes 6x6 puzzles whose fewest moves are known exactly.

A random layout is changed a piece at a time, keeping each change that makes it no easier, until some position that
it can reach is hard enough.
"""

from collections.abc import Callable
from random import Random

from problems.chance import pick
from problems.rush_hour.board import EMPTY, SIDE, Piece, Puzzle, exit_row, family, relettered, written
from problems.rush_hour.solver import Layout

_FIRST_PIECES, _WALLS = range(10, 14), (0, 0, 1, 2)
_LENGTHS = (2, 2, 2, 3)
_LARGEST_CLUSTER = 1900
_LAYOUTS, _CHANGES_WITHOUT_GAIN, _PLACINGS = 200, 40, 30


def random_piece(rng: Random, side: int) -> Piece:
    """Never a horizontal one in the exit's row, where it would bar the exit or be of no account."""
    length, lane = pick(rng, _LENGTHS), pick(rng, range(2 * side - 1))
    place = pick(rng, range(side - length + 1))
    if lane < side:
        return Piece(place * side + lane, length, side)
    row = lane - side + (lane - side >= exit_row(side))
    return Piece(row * side + place, length, 1)


def generate(rng: Random, wanted: Callable[[bytes], bool], fewest: int, most: int, equal_shares: bool) -> Puzzle | None:
    """A puzzle of `fewest` to `most` moves.

    It goes on until it has one that is wanted, since giving up more often on hard ones would make the shares unequal.
    """
    if equal_shares:
        fewest = most = pick(rng, range(fewest, most + 1))
    for _ in range(_LAYOUTS):
        if puzzle := _climb(rng, wanted, fewest, most):
            return puzzle
    return None


def _climb(rng: Random, wanted: Callable[[bytes], bool], fewest: int, most: int) -> Puzzle | None:
    # Beginning with the red car at the exit makes sure that there is a solution.
    pieces = [Piece((exit_row(SIDE) + 1) * SIDE - 2, 2, 1)]
    off_the_row = [cell for cell in range(SIDE * SIDE) if cell // SIDE != exit_row(SIDE)]
    walls = sorted({pick(rng, off_the_row) for _ in range(pick(rng, _WALLS))})
    for _ in range(pick(rng, _FIRST_PIECES)):
        pieces = _with_another(rng, pieces, walls)
    candidate, best, stalled = pieces, 0, 0
    while stalled < _CHANGES_WITHOUT_GAIN:
        stalled += 1
        layout = Layout(SIDE, candidate, walls)
        positions, moves = layout.cluster(_LARGEST_CLUSTER)
        if len(moves) and (hardest := int(moves[-1])) >= best:
            if hardest >= fewest and wanted(family(written(SIDE, candidate, walls))):
                count = min(hardest, most)
                position = pick(rng, positions[moves == count].tolist())
                return {"board": relettered(written(SIDE, layout.pieces_at(position), walls)), "moves": count}
            if hardest > best:
                best, stalled = hardest, 0
            pieces = layout.pieces_at(int(positions[-1]))
        candidate = pieces.copy()
        if len(candidate) > 1 and rng.random() < 0.7:
            del candidate[pick(rng, range(1, len(candidate)))]
        candidate = _with_another(rng, candidate, walls)
    return None


def _with_another(rng: Random, pieces: list[Piece], walls: list[int]) -> list[Piece]:
    board = written(SIDE, pieces, walls)
    for _ in range(_PLACINGS):
        piece = random_piece(rng, SIDE)
        if all(board[cell] == EMPTY for cell in piece.cells):
            return [*pieces, piece]
    return pieces
