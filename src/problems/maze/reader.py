"""Reads maze maps: drawn in characters, or as tables of 0 and 1."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import InputError, read_text
from problems.maze.paths import Layout, shortest_path

LARGEST_FILE_MB = 1
LONGEST_SIDE = 64

_LONGEST_LINE = 32 * LONGEST_SIDE  # NumPy writes 25 characters a number.
_DRAWN_ROW = re.compile(r"[#.SG ]*")
_SEPARATOR = re.compile(r"[,;\t]")
_NUMBERED_TITLE = re.compile(r"#+ *\d+\.?( *#*)")
_WORD = re.compile(r"[^\W\d_]{3}")
_SOKOBAN_ROW = re.compile(r"[-_#@+$*. \d|()]*")
_BETWEEN_LISTS = re.compile(r"(?<=\])(\]?), *(?=\[)")
_SYNONYMS = str.maketrans("█■·\xa0", "##. ")
_UNQUOTED = str.maketrans("", "", "\"'[]")
_AS_FLOOR = str.maketrans("SG ", "...")


class Map(NamedTuple):
    layout: Layout
    start: list[int] | None
    goal: list[int] | None
    line: int


class _Row(NamedTuple):
    line: int
    cells: str


def read_maps(path: Path) -> Iterator[Map]:
    """Yield each map of a file; none if it is a file of another kind."""
    text = read_text(path, LARGEST_FILE_MB).translate(_SYNONYMS)
    # JSON has a table, or a list of tables, on one line.
    text = _BETWEEN_LISTS.sub(lambda found: "\n\n" if found[1] else "\n", text)
    lines = [line.rstrip() for line in text.split("\n")]
    if any("#" in line and ("$" in line or "@" in line) and _SOKOBAN_ROW.fullmatch(line) for line in lines):
        return
    # Among drawn maps, a line such as 101 is a title.
    is_table = sum(map(_is_numeric, lines)) > sum(map(_is_row, lines))
    blocks = _blocks([_as_drawn(line, is_table) for line in lines])
    # Without a wall it is a map only if nothing is amiss: Rush Hour boards have rows of dots too.
    if not any("#" in row.cells for block in blocks for row in block) and not all(
        len(block) > 1 and all(_DRAWN_ROW.fullmatch(row.cells) for row in block) for block in blocks
    ):
        return
    for block in blocks:
        yield _map(path, block, is_table)


def _cells(line: str) -> list[str]:
    """A line's cells, as a spreadsheet, NumPy or a person would write a row of them."""
    bare = line.translate(_UNQUOTED)
    if _SEPARATOR.search(bare.lstrip()):
        return [cell.strip() for cell in _SEPARATOR.split(bare)]
    return list(bare.strip()) if bare.strip().isalnum() else bare.split()


def _digit(cell: str) -> str | None:
    """What a 0 or a 1 stands for, however it is written."""
    try:
        return {0.0: ".", 1.0: "#"}.get(float(cell))
    except ValueError:
        return None


def _is_numeric(line: str) -> bool:
    if "0" not in line and "1" not in line:
        return False
    cells = [cell for cell in _cells(line[:_LONGEST_LINE]) if cell]
    return len(line) > 2 and len(cells) > 1 and 2 * sum(_digit(cell) is not None for cell in cells) >= len(cells)


def _as_drawn(line: str, is_table: bool) -> str:
    if is_table and _is_numeric(line):
        return "".join(_digit(cell) or (cell.strip("#.SG") or cell or " ")[0] for cell in _cells(line)).rstrip()
    if _SEPARATOR.search(line.lstrip()) and len(cells := _cells(line)) > 2 and max(map(len, cells)) <= 1:
        return "".join(cell or " " for cell in cells).rstrip()
    return line if "\t" in line.lstrip() else line.expandtabs(4)


def _is_row(line: str) -> bool:
    return bool(_DRAWN_ROW.fullmatch(line)) and len(line.strip()) > 1 and ("#" in line or "." in line)


def _is_mistyped(line: str, above: str, below: str) -> bool:
    """Whether a line is a row with a strange character, which must not pass for a title between two maps."""
    beside = [row for row in (above, below) if _is_row(row) and row.strip("# ")]
    if len(line.strip()) < 2 or _NUMBERED_TITLE.fullmatch(line.strip()) or not (_is_row(above) or _is_row(below)):
        return False
    if any(len(row) == len(line) and (row[0], row[-1]) == (line[0], line[-1]) for row in beside):
        return True
    cells = line.replace(" ", "")
    return not _WORD.search(line) and 2 * (cells.count("#") + cells.count(".")) > len(cells)


def _blocks(lines: list[str]) -> list[list[_Row]]:
    """The runs of rows that have floor. Rules of # between maps, and a line of dots, are no maps."""
    runs: list[list[_Row]] = []
    for number, (above, line, below) in enumerate(zip(["", *lines], lines, [*lines[1:], ""], strict=False), 1):
        if _is_row(line) or _is_mistyped(line, above, below):
            if not runs or runs[-1][-1].line != number - 1:
                runs.append([])
            runs[-1].append(_Row(number, line))
    if all(len(run) == 1 for run in runs):  # Double spacing.
        runs = [[row for run in runs for row in run]]
    blocks: list[list[_Row]] = []
    for run in runs:
        if blocks and _goes_on(blocks[-1], run):
            blocks[-1] += run
        else:
            blocks.append(run)
    return [
        block
        for block in blocks
        if any(row.cells.strip().strip("#") for row in block) and (len(block) > 1 or block[0].cells.strip(". "))
    ]


def _goes_on(block: list[_Row], run: list[_Row]) -> bool:
    """Whether a blank line or a comment has cut through a map: its frame is still open, or one row is left alone."""

    def is_edge(row: _Row) -> bool:
        cells = row.cells.strip()
        return cells[0] == cells[-1] == "#" and len(cells) - cells.count("#") <= (len(cells) > 3)

    def is_lone(rows: list[_Row]) -> bool:
        return len(rows) == 1 and {"#", "."} <= set(rows[0].cells)

    is_open = is_edge(block[0]) and (len(block) == 1 or not is_edge(block[-1]))
    is_whole = len(run) > 2 and is_edge(run[0]) and is_edge(run[-1])
    is_cut = is_open or is_lone(block) or (is_lone(run) and not is_edge(block[-1]))
    return is_cut and not is_whole and len(run[0].cells) == len(block[0].cells)


def _map(path: Path, block: list[_Row], is_table: bool) -> Map:
    def broken(row: int, cause: str) -> InputError:
        return InputError(f"{path}:{block[row].line}: {cause}")

    indent = min(len(row.cells) - len(row.cells.lstrip()) for row in block)
    rows = [row.cells[indent:] for row in block]
    if not any(row[1::2].strip() for row in rows):  # A space between every two cells.
        rows = [row[::2] for row in rows]
    width = max(map(len, rows))
    if max(len(rows), width) > LONGEST_SIDE:
        raise broken(
            0, f"the map that begins here is {width} by {len(rows)} cells. The limit is {LONGEST_SIDE} each way."
        )
    # Where a space is floor, editors cut it off the ends of lines.
    may_be_ragged = not any("." in row for row in rows)
    usual = max(map(len, rows), key=list(map(len, rows)).count)
    marks: dict[str, list[int]] = {}
    for y, row in enumerate(rows):
        if strange := row.strip("#.SG "):
            raise broken(y, f"this row of a map has the character {strange[0]!r}. Use # (wall), . (floor), S and G.")
        if is_table and " " in row and not may_be_ragged:
            raise broken(y, "this row of a map has an empty cell. Write 1 (wall) or 0 (floor) in it.")
        if len(row) != usual and not may_be_ragged:
            raise broken(y, f"this row of a map has {len(row)} cells, and others have {usual}. Make them equal.")
        for found in re.finditer("[SG]", row):
            if found[0] in marks:
                raise broken(
                    y, f"this is a map's second {found[0]}. Mark one at most, and put a blank line between maps."
                )
            marks[found[0]] = [y, found.start()]
    layout = [row.ljust(width).translate(_AS_FLOOR) for row in rows]
    start, goal = marks.get("S"), marks.get("G")
    if not any(".." in "".join(line) for line in (*layout, *zip(*layout, strict=True))):
        raise broken(0, "the map that begins here has no two floor cells side by side. Write floor as . or a space.")
    if start and goal and shortest_path({"layout": layout, "start": start, "goal": goal}) is None:
        raise broken(0, "the map that begins here has no path from S to G. Open a wall, or move a mark.")
    return Map(layout, start, goal, block[0].line)
