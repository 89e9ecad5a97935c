"""Reads maze maps: drawn in characters, or as tables of 0 and 1."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import InputError, read_text
from problems.maze.paths import Layout, shortest_path

LARGEST_FILE_MB = 4
LONGEST_SIDE = 64

_DRAWN_ROW = re.compile(r"[#.SG ]*")
_SEPARATORS = re.compile(r'[,;\t"]')
_TABLE_ROW = re.compile(r'[\s,;"\[\]]*(?:[01SG][\s,;"\[\]]*){3,}')
_NUMBERED_TITLE = re.compile(r"#+ *\d+\.?( *#*)")
_WORD = re.compile(r"[^\W\d_]{3}")
_SOKOBAN_ROW = re.compile(r"[-_#@+$*. \d|()]*")
_SYNONYMS = str.maketrans("█■·\xa0sg", "##. SG")
_FROM_TABLE = str.maketrans("10", "#.", ' \t,;"[]')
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
    lines = [line.rstrip() for line in read_text(path, LARGEST_FILE_MB).translate(_SYNONYMS).split("\n")]
    if any("#" in line and ("$" in line or "@" in line) and _SOKOBAN_ROW.fullmatch(line) for line in lines):
        return
    blocks = _blocks([_as_drawn(line) for line in lines])
    # Without a wall it is a map only if nothing is amiss: Rush Hour boards have rows of dots too.
    if not any("#" in row.cells for block in blocks for row in block) and not all(
        len(block) > 1 and all(_DRAWN_ROW.fullmatch(row.cells) for row in block) for block in blocks
    ):
        return
    for block in blocks:
        yield _map(path, block)


def _as_drawn(line: str) -> str:
    if _TABLE_ROW.fullmatch(line):
        return line.translate(_FROM_TABLE)
    # A spreadsheet's cells; an empty one is floor. A tab before the first is an indent.
    cells = (
        [cell.strip() for cell in re.split("[,;\t]", line.lstrip("\t").replace('"', ""))]
        if _SEPARATORS.search(line)
        else []
    )
    if len(cells) > 2 and all(len(cell) <= 1 for cell in cells):
        return "".join(cell or " " for cell in cells).rstrip()
    return line.expandtabs(4) if "\t" not in line.lstrip() else line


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
    """Whether a blank line or a comment has cut through a map, whose frame is still open at the bottom."""

    def is_edge(row: _Row) -> bool:
        cells = row.cells.strip()
        return cells[0] == cells[-1] == "#" and len(cells) - cells.count("#") <= (len(cells) > 3)

    is_open = is_edge(block[0]) and (len(block) == 1 or not is_edge(block[-1]))
    is_whole = len(run) > 2 and is_edge(run[0]) and is_edge(run[-1])
    return is_open and not is_whole and len(run[0].cells) == len(block[0].cells)


def _map(path: Path, block: list[_Row]) -> Map:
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
    usual = max(map(len, rows), key=[len(row) for row in rows].count)
    marks: dict[str, list[int]] = {}
    for y, row in enumerate(rows):
        if strange := row.strip("#.SG "):
            raise broken(y, f"this row of a map has the character {strange[0]!r}. Use # (wall), . (floor), S and G.")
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
