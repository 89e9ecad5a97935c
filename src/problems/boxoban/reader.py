"""Reads Sokoban collections: the Boxoban files, and the usual .xsb, .sok and .txt dialects."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness import InputError, read_text
from problems.boxoban.rules import Level

LARGEST_FILE_MB = 256
LONGEST_SIDE = 100

_LONGEST_ROW = 4 * LONGEST_SIDE * LONGEST_SIDE  # A whole level may be written on one line, with "|".
_CLEAN_ROW = re.compile(r"#[#@+$*. ]*#")
_ROW = re.compile(r"\t*[-_ \d(]*[#*][-_#@+$*. \d|()]*")
_BROKEN_ROW = re.compile(r"[-_ \t]*#.*#[-_]*")
_PLAYERS_ROW_AMID_TEXT = re.compile(r'(?:[-_\s"\[]|<L>)*+#[-_ #$*.]*+[@+][-_ $*.]*+#')
_RUN = re.compile(r"(\d+)(\([^()]*\)|[^\d(])")
_PIECES = frozenset("@+$.")
_AS_FLOOR = str.maketrans("-_", "  ")


def read_levels(path: Path) -> Iterator[tuple[Level, str]]:
    """Yield each level with its name: its place in the file, from 0, as Boxoban numbers them."""
    number = -1
    for number, (line, rows) in enumerate(_boards(path)):
        try:
            yield parse_level(rows), str(number)
        except ValueError as error:
            if number == 0 and not re.search("[@+$]", "".join(rows)):
                number = -1  # Walls and dots alone are a maze, and its own reader explains it better.
                break
            raise InputError(f"{path}:{line}: the level that begins here {error}") from None
    if number < 0:
        raise InputError(f"{path} has no Sokoban level. Write rows of # (wall), @ (player), $ (box) and . (goal).")


def _boards(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each board's rows, with the number of its first line."""
    for runs in _passages(path):
        # Rules of # or * between levels, and banners, have no pieces.
        boards = [(line, rows) for line, rows in runs if not _PIECES.isdisjoint("".join(rows))]
        if len(runs) > 1 and _is_one_board_with_blank_lines([rows for _, rows in boards]):
            boards = [(runs[0][0], [row for _, rows in runs for row in rows])]
        yield from boards


def _is_one_board_with_blank_lines(parts: list[list[str]]) -> bool:
    if sum(row.count("@") + row.count("+") for rows in parts for row in rows) != 1:
        return False
    for rows in parts:
        with suppress(ValueError):
            _walled_in(_written_out(rows))
            return False
    return True


def _passages(path: Path) -> Iterator[list[tuple[int, list[str]]]]:
    """Runs of board rows, with their first lines' numbers, that nothing but blank lines separates."""
    runs: list[tuple[int, list[str]]] = []
    rows: list[str] = []
    in_comment = False
    for number, raw in enumerate([*read_text(path, LARGEST_FILE_MB).split("\n"), "end"], 1):
        line = raw.rstrip()
        if not in_comment and (_CLEAN_ROW.fullmatch(line) or _is_row(line := line.replace("\xa0", " "), rows)):
            if not rows:
                runs.append((number, rows))
            rows.append(line)
            continue
        rows = []
        if line and runs:
            yield runs
            runs = []
        if line[:7].lower() == "comment":
            marker = line.lower().replace("_", "-")
            if marker == "comment:":
                if in_comment:
                    break
                in_comment, opened = True, number
            elif marker.startswith("comment-end"):
                in_comment = False
        elif not in_comment and _PLAYERS_ROW_AMID_TEXT.match(line):  # Or the whole level would pass for prose.
            raise InputError(f"{path}:{number}: this row of a level has other text on its line. Remove that text.")
    if in_comment:
        raise InputError(f"{path}:{opened}: this comment is never closed. End it with a line `Comment-End:`.")


def _is_row(line: str, above: list[str]) -> bool:
    if _ROW.fullmatch(line):
        # "#12" and "# 12" are titles: a run length is always followed by a cell.
        return not line[-1].isdigit() and "#" in line + "".join(above[:1]) and not re.fullmatch(r"# *\d+\.", line)
    # Prose between two walls inside a board is a typo, which must not pass for the board's end.
    return bool(above and _BROKEN_ROW.fullmatch(line) and not re.search(r"[^\W\d_]{3}", line))


def parse_level(rows: list[str]) -> Level:
    cells, width = "".join(rows), len(rows[0])
    is_boxed_in = (
        not cells.strip("#@+$*. ")
        and rows[0] == rows[-1] == "#" * width
        and all(len(row) == width and row[0] == row[-1] == "#" for row in rows)
    )
    if not is_boxed_in or max(len(rows), width) > LONGEST_SIDE:
        rows = _written_out(rows)
        cells = "".join(rows)
    if strange := cells.strip("#@+$*. "):
        raise ValueError(f"has the character {strange[0]!r}. Use only # @ + $ * . and a space, - or _ for floor.")
    if (players := cells.count("@") + cells.count("+")) != 1:
        raise ValueError(f"has {players} players. It needs one, and a line that is no row between it and the next.")
    loose, placed, empty = cells.count("$"), cells.count("*"), cells.count(".") + cells.count("+")
    if loose != empty:
        raise ValueError(
            f"has {loose + placed} boxes and {empty + placed} goals, which must match. A box on a goal is written *."
        )
    if not loose:
        raise ValueError("is solved already. It needs a box that is not on a goal.")
    return rows if is_boxed_in else _walled_in(rows)


def _written_out(lines: list[str]) -> list[str]:
    # Only the tabs that all rows share can go, since the width of the others is unknown.
    tabs = min(len(line) - len(line.lstrip("\t")) for line in lines)
    lines = [line[tabs:] for line in lines]
    rows = [row.translate(_AS_FLOOR).rstrip() for line in lines for row in _expanded(line).split("|") if row]
    if max(len(rows), width := max(map(len, rows))) > LONGEST_SIDE:
        raise ValueError(f"is {width} by {len(rows)} cells. The limit is {LONGEST_SIDE} each way.")
    return rows


def _expanded(line: str) -> str:
    """Write out run lengths: `3#` and `2(#-)`."""
    room = _LONGEST_ROW

    def repeat(run: re.Match[str]) -> str:
        nonlocal room
        times = int(run[1][:7])
        if (room := room - times * len(run[2])) < 0:
            raise ValueError(f"is too large. The limit is {LONGEST_SIDE} cells each way.")
        return run[2].strip("()") * times

    runs = 1
    if len(line) > room:
        raise ValueError(f"has a row of {len(line):,} characters. The limit is {LONGEST_SIDE} cells each way.")
    while runs:
        line, runs = _RUN.subn(repeat, line)
    return line


def _walled_in(rows: list[str]) -> Level:
    """Make a rectangle in which everything outside the walls is wall."""
    width = max(map(len, rows))
    grid = [list(row.ljust(width)) for row in rows]
    edge = [(y, x) for y in range(len(grid)) for x in range(width) if y in (0, len(grid) - 1) or x in (0, width - 1)]
    # Boxes on goals out here are ornament, and become wall too.
    outside = {(y, x) for y, x in edge if grid[y][x] != "#"}
    pending = list(outside)
    while pending:
        y, x = pending.pop()
        if grid[y][x] in _PIECES:
            raise ValueError(
                f"is not closed in: row {y + 1}, column {x + 1} can be reached from outside. "
                "Add walls, or remove a line that splits it."
            )
        grid[y][x] = "#"
        for near in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
            if (
                near not in outside
                and 0 <= near[0] < len(grid)
                and 0 <= near[1] < width
                and grid[near[0]][near[1]] != "#"
            ):
                outside.add(near)
                pending.append(near)
    # An indent that all rows share is no part of the level.
    indent = min(len(row) - len(row.lstrip()) for row in rows)
    return ["".join(row[indent:]) for row in grid]
