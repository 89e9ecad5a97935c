"""Reads Rush Hour files: rows of Fogleman's database, bare boards on a line each, and grids of six lines."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import InputError
from problems.rush_hour.board import EMPTY, RED, SIDE, Puzzle, exit_row, other_letters
from problems.rush_hour.unpacking import text_of

LONGEST_LINE = 10_000
CHECKED_COUNTS = 100
"""The solver checks so many of a file's own move counts. Checking the whole database would take too long."""
MOST_SOLVED = 100_000

_CELLS = SIDE * SIDE
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_CLEAN_ROW = re.compile(rf"(\d{{1,3}}) ([A-Zox]{{{_CELLS}}}) \d+\n?")
# A "#" among the cells of a board was meant as a wall, and must not cut the board off unnoticed.
_COMMENT = re.compile(r"(?<![A-Zox.#])#|#(?![A-Zox.#]|$)|//|^\s*[;%](?!;)")
_FIELD = re.compile(r"""[^\s,;:=|"'\[\]()]+""")
_COUNT = re.compile(r"(\d{1,9})(?:\.0+)?")
_CELL = re.compile(r"[A-Zox.]")
_STRANGE = re.compile(r"[^A-Zox]")
_DOUBLE = re.compile(r"([A-Za-np-z])\1")


class _Entry(NamedTuple):
    line: int
    board: str
    moves: int | None = None


def read_puzzles(path: Path) -> Iterator[tuple[Puzzle, str]]:
    """Yield each puzzle with its line. Yield nothing if no line looks like a board."""
    checked = solved = 0
    for line, board, moves in _entries(path):
        try:
            _check(board)
            if moves is None:
                if (solved := solved + 1) > MOST_SOLVED:
                    raise ValueError(
                        f"is past the limit of {MOST_SOLVED:,} boards with no move count. "
                        "Write rows as `moves board cluster`, or split the file."
                    )
                moves = _fewest_moves(board)
            elif (checked := checked + 1) <= CHECKED_COUNTS and (fewest := _fewest_moves(board)) != moves:
                raise ValueError(
                    f"takes {fewest} moves, and its row says {moves}. A slide of any length is one move. "
                    "Correct the count, or give the board alone."
                )
        except ValueError as error:
            raise InputError(f"{path}:{line}: the board {error}") from None
        yield {"board": board, "moves": moves}, f"line {line}"


def _entries(path: Path) -> Iterator[_Entry]:
    """Rows with no board, which would pass for titles, are refused where they touch a whole row."""
    last_row = last_blank = -1
    for entry in _candidates(path):
        if not entry.board:
            last_blank = entry.line
        elif entry.moves is not None:
            last_row = entry.line
        if abs(last_row - last_blank) == 1:
            raise InputError(f"{path}:{last_blank}: this row has no board. If it is a comment, begin it with #.")
        if entry.board:
            yield entry


def _candidates(path: Path) -> Iterator[_Entry]:
    grid: list[_Entry] = []
    found_any = False
    for number, match in enumerate(_LINE.finditer(text_of(path)), 1):
        line = match[0]
        if not grid and (row := _CLEAN_ROW.fullmatch(line)):
            found_any = True
            yield _Entry(number, row[2], int(row[1]))
            continue
        if len(line) > LONGEST_LINE:
            if found_any or _CLEAN_ROW.match(line):
                raise InputError(f"{path}:{number}: the line is past the limit of {LONGEST_LINE:,} characters.")
            continue
        fields = _FIELD.findall(_COMMENT.split(line, maxsplit=1)[0])
        if (cells := _grid_row(fields)) is not None:
            grid.append(_Entry(number, cells))
        elif not (grid and len(grid) < SIDE and _COMMENT.match(line)):
            for entry in (*_grids(path, grid), *_one_line_boards(number, fields, found_any)):
                found_any |= bool(entry.board)
                yield entry
            grid = []
    yield from _grids(path, grid)


def _one_line_boards(number: int, fields: list[str], among_boards: bool) -> list[_Entry]:
    """What looks much like a board counts as one, so that a typo is reported instead of passed over."""
    rows = [field for field in fields if len(field) == SIDE and _share_of_cells(field) == 1]
    if len(rows) == SIDE and 2 * RED in "".join(rows):
        return [_Entry(number, "".join(rows).replace(".", EMPTY))]
    numbers = [int(digits[1]) if (digits := _COUNT.fullmatch(field)) else None for field in fields]
    entries = []
    for place, field in enumerate(fields):
        board = field.replace("/", "").replace(".", EMPTY)
        count = numbers[0] if place == 1 else None
        is_long = len(board) >= (_CELLS // 2 if EMPTY in board else _CELLS - 2) and _DOUBLE.search(board)
        is_board = is_long and (_share_of_cells(board) > 0.8 or (count is not None and len(board) == _CELLS))
        is_cut_short = among_boards and count is not None and _share_of_cells(field) == 1 and EMPTY in field
        if (is_board and len(set(board)) > 1) or is_cut_short:
            # A number before a board is taken for its moves only if a larger one, the cluster, follows.
            cluster = numbers[2] if len(numbers) > 2 else None
            entries.append(_Entry(number, board, count if count and cluster and count < cluster else None))
    if not entries and len(numbers) > 1 and numbers[0] and numbers[-1] and numbers[0] < numbers[-1]:
        return [_Entry(number, "")]
    return entries


def _share_of_cells(text: str) -> float:
    return len(_CELL.findall(text)) / len(text)


def _grid_row(fields: list[str]) -> str | None:
    cells = "".join(fields)
    is_one_word = len(fields) == 1 or len(fields) == len(cells)
    if is_one_word and SIDE - 2 <= len(cells) <= SIDE + 3 and _share_of_cells(cells) > 0.7:
        return cells.replace(".", EMPTY)
    return None


def _grids(path: Path, rows: list[_Entry]) -> Iterator[_Entry]:
    """The boards in a run of lines that look like rows. Words in capitals, and other games' maps, hold none."""
    cells = "".join(row.board for row in rows)
    if len(rows) < SIDE // 2 or not (2 * RED in cells or len(set(_DOUBLE.findall(cells))) > 2):
        return
    if len(rows) % SIDE == 1 and rows[0].board.isupper():
        rows = rows[1:]  # A title.
    for row in rows:
        if len(row.board) != SIDE:
            raise InputError(f"{path}:{row.line}: this row has {len(row.board)} cells. A board is {SIDE} by {SIDE}.")
    if len(rows) % SIDE:
        raise InputError(f"{path}:{rows[0].line}: the board has {len(rows)} rows. A board is {SIDE} by {SIDE}.")
    for top in range(0, len(rows), SIDE):
        yield _Entry(rows[top].line, "".join(row.board for row in rows[top : top + SIDE]))


def _check(board: str) -> None:
    if strange := _STRANGE.search(board):
        raise ValueError(
            f"has the character {strange[0]!r}. Use capitals for pieces, x for walls, and o or . for gaps."
        )
    if len(board) != _CELLS:
        raise ValueError(f"has {len(board)} cells. It needs {_CELLS}, for {SIDE} by {SIDE}.")
    row = board[exit_row(SIDE) * SIDE :][:SIDE]
    if board.count(RED) != 2 or 2 * RED not in row:
        raise ValueError(f"needs the red car, {2 * RED}, in row {exit_row(SIDE) + 1} from the top and nowhere else.")
    if row[-1] == RED:
        raise ValueError("is solved already. Move the red car away from the exit.")
    for letter in other_letters(board):
        first, length = board.find(letter), board.count(letter)
        span = board.rfind(letter) - first
        is_across = span == length - 1 and first % SIDE + span < SIDE
        is_down = span == (length - 1) * SIDE and (length < 3 or board[first + SIDE] == letter)
        if not (2 <= length <= 3 and (is_across or is_down)):
            raise ValueError(
                f"has a piece {letter} that is not 2 or 3 cells in a line. Give each piece its own letter."
            )


def _fewest_moves(board: str) -> int:
    from problems.rush_hour.solver import Layout  # Slow to import, and `data check` tries this reader on any file.

    if (moves := Layout.of(board).fewest_moves()) is None:
        raise ValueError("has no solution. Correct it or take it out.")
    return moves
