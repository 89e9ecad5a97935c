"""Boards as Fogleman writes them: a character for each cell of a square, row by row."""

from collections.abc import Iterable, Sequence
from math import isqrt
from string import ascii_uppercase
from typing import NamedTuple, NotRequired, TypedDict

SIDE, LARGE_SIDE = 6, 8
EMPTY, WALL, RED = "o", "x", "A"
CHARACTERS = EMPTY + WALL + ascii_uppercase
"""By their codes in a frame."""
EMPTY_CODE, WALL_CODE, RED_CODE = range(3)


class Puzzle(TypedDict):
    """A start."""

    board: str
    moves: NotRequired[int]
    """The fewest slides, of any length, that solve it. Not known on large boards."""
    solution: NotRequired[list[int]]
    """On large boards, where no search finds it quickly: a solution with the fewest steps."""


class Piece(NamedTuple):
    first: int
    """The cell of its top or left end."""
    length: int
    stride: int
    """From one of its cells to the next: 1 if it is horizontal, and the board's side if it is vertical."""

    @property
    def cells(self) -> range:
        return range(self.first, self.first + self.length * self.stride, self.stride)


def side_of(board: str) -> int:
    return isqrt(len(board))


def exit_row(side: int) -> int:
    return (side - 1) // 2


def other_letters(board: str) -> str:
    """The letters of all pieces but the red car, in reading order."""
    return "".join(dict.fromkeys(board)).replace(EMPTY, "").replace(WALL, "").replace(RED, "")


def pieces_of(board: str) -> list[Piece]:
    """The red car, and then the others in reading order."""
    side, pieces = side_of(board), []
    for letter in RED + other_letters(board):
        first = board.find(letter)
        pieces.append(Piece(first, board.count(letter), 1 if board[first + 1] == letter else side))
    return pieces


def walls_of(board: str) -> list[int]:
    return [cell for cell, character in enumerate(board) if character == WALL]


def written(side: int, pieces: Sequence[Piece], walls: Iterable[int]) -> str:
    cells = [EMPTY] * (side * side)
    for cell in walls:
        cells[cell] = WALL
    for letter, piece in zip(ascii_uppercase, pieces, strict=False):
        for cell in piece.cells:
            cells[cell] = letter
    return "".join(cells)


def relettered(board: str) -> str:
    """The same for all spellings of a position. The exit is off centre, so no turn or mirror image is a symmetry."""
    letters = other_letters(board).encode()
    return board.encode().translate(bytes.maketrans(letters, ascii_uppercase[1 : len(letters) + 1].encode())).decode()


def family(board: str) -> bytes:
    """The walls, and each piece's length and lane. The red car is left out, since all boards have the same one."""
    side, lanes = side_of(board), []
    for letter in other_letters(board):
        first = board.find(letter)
        lane = first // side if board[first + 1] == letter else side + first % side
        lanes.append(4 * lane + board.count(letter))
    return bytes([side, len(lanes), *sorted(lanes), *walls_of(board)])
