"""The rules of Rush Hour, a cell at a time."""

import reprlib

from PIL.Image import Image

from harness import Game, InvalidAction, Json
from problems.rush_hour.board import CHARACTERS, EMPTY_CODE, RED_CODE, Puzzle, exit_row, pieces_of, relettered, side_of
from problems.rush_hour.picture import draw

STEP_REWARD, SOLVE_REWARD = -0.1, 10.0

_CODES = bytes.maketrans(CHARACTERS.encode(), bytes(range(len(CHARACTERS))))


def codes(board: str) -> list[int]:
    """A start's cells as a frame has them. The numbers depend on the position alone, and not on a file's letters."""
    return list(relettered(board).encode().translate(_CODES))


class Traffic(Game):
    __slots__ = ("_blocked", "_cells", "_exit", "_fewest", "_last", "_moves", "_pieces", "_shaping", "_side")

    def __init__(self, start: Puzzle, shaping: bool) -> None:
        self._side = side = side_of(start["board"])
        self._exit = (exit_row(side) + 1) * side - 1
        self._cells = codes(start["board"])
        self._shaping, self._fewest = shaping, start.get("moves")
        self._moves = self._blocked = 0
        self._last: int | None = None
        self._pieces: list[list[int]] = []
        """Each piece's two ends, its stride, and the two ends of its lane."""
        for first, length, stride in pieces_of(start["board"]):
            low = first - first % side if stride == 1 else first % side
            self._pieces.append([first, first + (length - 1) * stride, stride, low, low + (side - 1) * stride])

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        cells, side = self._cells, self._side
        legal: list[int] = []
        for first, last, stride, low, high in self._pieces:
            if first > low and not cells[first - stride]:
                legal += range(2 * first, 2 * last + 1, 2 * stride)
            if last < high and not cells[last + stride]:
                legal += range(2 * first + 1, 2 * last + 2, 2 * stride)
        legal.sort()
        # Only a file with a false move count can hold a board on which nothing moves.
        return [cells[first : first + side] for first in range(0, len(cells), side)], legal or [0], {}

    def step(self, action: Json) -> tuple[float, bool, bool]:
        cells = self._cells
        if type(action) is not int or not 0 <= action < 2 * len(cells):
            raise InvalidAction(
                f"{reprlib.repr(action)} is not an action. Use an integer from 0 to {2 * len(cells) - 1}."
            )
        before = self._potential()
        if not self._slide(cells[action >> 1], forward=bool(action & 1)):
            self._blocked += 1
            return STEP_REWARD, False, False
        solved = cells[self._exit] == RED_CODE
        return STEP_REWARD + SOLVE_REWARD * solved + (self._potential() - before), solved, solved

    def _slide(self, code: int, forward: bool) -> bool:
        if code < RED_CODE:
            return False
        piece = self._pieces[code - RED_CODE]
        first, last, stride, low, high = piece
        front, back, edge, shift = (last, first, high, stride) if forward else (first, last, low, -stride)
        if front == edge or self._cells[front + shift]:
            return False
        self._cells[front + shift], self._cells[back] = code, EMPTY_CODE
        piece[:2] = first + shift, last + shift
        self._moves += code != self._last
        self._last = code
        return True

    def _potential(self) -> int:
        if not self._shaping:
            return 0
        ahead = self._cells[self._pieces[0][1] + 1 : self._exit + 1]
        return ahead.count(EMPTY_CODE) - 2 * len(ahead)

    def text(self) -> str:
        return "\n".join("".join(CHARACTERS[code] for code in row) for row in self.observe()[0])

    def picture(self) -> Image:
        return draw(self.text().replace("\n", ""))

    def metrics(self) -> dict[str, float]:
        metrics = {"moves": float(self._moves), "blocked_steps": float(self._blocked)}
        if self._fewest is not None and self._cells[self._exit] == RED_CODE:
            metrics["extra_moves"] = float(self._moves - self._fewest)
        return metrics
