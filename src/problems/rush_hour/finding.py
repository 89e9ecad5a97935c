"""Finds boards in any text: as one string, as rows, or as arrays of a frame's codes."""

import re
from collections.abc import Iterator
from functools import cache

from problems.rush_hour.board import CHARACTERS, EMPTY, RED, WALL, Puzzle, exit_row

_BETWEEN_CELLS = r"\s,;|\"'"
_GAP = rf"[{_BETWEEN_CELLS}\[\]()>+:#/\\`]"
_LETTER, _CODE = "[A-Zox.]", r"\d\d?+"
_CELL = re.compile(f"{_LETTER}|{_CODE}")
_AS_LETTER = {str(code): letter for code, letter in enumerate(CHARACTERS)} | {".": EMPTY}


@cache
def _patterns(side: int) -> list[re.Pattern[str]]:
    spacing = f"[{_BETWEEN_CELLS}]{{1,40}}+"
    rows = [(f"{_LETTER}{{{side}}}", 0)]
    rows += [(f"{cell}(?:{spacing}{cell}){{{side - 1}}}", 1) for cell in (_LETTER, _CODE)]
    return [
        re.compile(rf"(?<![^\W_])({row})(?:{_GAP}{{{least},120}}+{row}){{{side - 1}}}(?![^\W_])") for row, least in rows
    ]


def find_puzzles(side: int, text: str) -> Iterator[tuple[int, int, Puzzle]]:
    for pattern in _patterns(side):
        at = 0
        while found := pattern.search(text, at):
            board = "".join([_AS_LETTER.get(cell, cell) for cell in _CELL.findall(found[0])])
            if _is_board(board, side):
                yield found.start(), found.end(), {"board": board}
                at = found.end()
            elif board[side:].count(RED) == 2:  # The number in "Level 3" may have passed for the first cell.
                at = found.start() + 1
            else:
                at = found.end(1)  # A title or a number may have passed for the first row.


def _is_board(board: str, side: int) -> bool:
    exit_lane = board[exit_row(side) * side :][:side]
    if len(board) != side * side or RED * 2 not in exit_lane or board.strip(CHARACTERS):
        return False
    for letter in set(board) - {EMPTY, WALL}:
        first, length = board.find(letter), board.count(letter)
        across, down = board[first : first - first % side + side], board[first::side]
        if length not in (2, 3) or letter * length not in (across[:length], down[:length]):
            return False
    return True
