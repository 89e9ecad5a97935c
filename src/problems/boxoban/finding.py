"""Finds levels in any text: as rows, lists of rows, spaced cells or arrays of cell codes, in either alphabet."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from problems.boxoban.reader import LONGEST_SIDE, parse_level
from problems.boxoban.rules import CHARACTERS, Level

_DIALOGUE = "#_O√XPS"
_FROM_SYMBOLS = (_DIALOGUE + "-", CHARACTERS + " ")
_BETWEEN_CELLS = " \t\r\n,;|\"'"
_BETWEEN_ROWS = rf"{_BETWEEN_CELLS}\[\]()>+:→/*\\`\-"
_SYMBOL = rf"[{_DIALOGUE}.*$@+\-]"
_SPACING = rf"[{_BETWEEN_CELLS}]{{1,40}}+"
# Digits between rows of symbols are line numbers, and "# " begins a comment.
_SYMBOLS_GAP = rf"[{_BETWEEN_ROWS}\d]{{0,120}}+(?:# {{1,40}}+)??"
_CODES_GAP = rf"(?:\.0?)?[{_BETWEEN_ROWS}]{{1,120}}+"
_RAGGED_ROW = rf"#[#@+$*. ]{{0,{LONGEST_SIDE}}}+"
_RAGGED = re.compile(rf"{_RAGGED_ROW}(?:[\r\n] {{0,{LONGEST_SIDE}}}+{_RAGGED_ROW}){{2,{LONGEST_SIDE}}}")


@dataclass(frozen=True, eq=False)
class _Form:
    wall: str
    cell: str
    spacing: str
    gap: str
    table: dict[int, int | None]

    def solid_row(self, width: int) -> str:
        """It begins with a literal, which `re` finds many times faster."""
        return self.wall + f"(?:{self.spacing}{self.wall}){{{width - 1}}}" if self.spacing else self.wall * width


@lru_cache(maxsize=1024)
def _pattern(form: _Form, height: int, width: int) -> re.Pattern[str]:
    """A group for each row. Compiling is slow, so it waits until a text has a wall of this width."""
    wall, spacing, solid = form.wall, form.spacing, form.solid_row(width)
    top = solid if spacing else f"{solid}(?<!{wall * (width + 1)})"
    inner = f"{wall}(?:{spacing}{form.cell}){{{width - 2}}}{spacing}{wall}"
    return re.compile(form.gap.join(f"({row})" for row in (top, *[inner] * (height - 2), solid)) + f"(?!{wall})")


_FORMS = (
    _Form("#", f"[ {_SYMBOL[1:]}", "", _SYMBOLS_GAP, str.maketrans(*_FROM_SYMBOLS, "")),
    _Form("#", _SYMBOL, _SPACING, _SYMBOLS_GAP, str.maketrans(*_FROM_SYMBOLS, _BETWEEN_CELLS)),
    _Form("0", "[0-6]", "", f"[{_BETWEEN_ROWS}]{{0,120}}+", str.maketrans("0123456", CHARACTERS, "")),
    _Form(
        "0", "[0-6]", rf"(?:\.0?)?{_SPACING}", _CODES_GAP, str.maketrans("0123456", CHARACTERS, f"{_BETWEEN_CELLS}.")
    ),
)


class LevelFinder:
    def __init__(self, levels: Iterable[Level], ragged: bool = False) -> None:
        """`ragged` is for collections, which leave out the cells outside the walls."""
        shapes = {(len(level), len(level[0])) for level in levels}
        shapes |= {(width, height) for height, width in shapes}
        self._shapes = sorted(shapes, key=lambda shape: shape[1])
        self._ragged = ragged

    def __call__(self, text: str) -> Iterator[tuple[int, int, Level]]:
        if self._ragged:
            yield from _ragged_levels(text)
        text = text.replace('" ",', '"_",').replace("' ',", "'_',")  # Floor in a list of cells, which is no spacing.
        for form in _FORMS:
            first = 0
            for height, width in self._shapes:
                if not (wall := re.compile(form.solid_row(width)).search(text, first)):
                    break
                first = wall.start()
                yield from _levels(form, width, _pattern(form, height, width).finditer(text, first))


def _levels(form: _Form, width: int, matches: Iterator[re.Match[str]]) -> Iterator[tuple[int, int, Level]]:
    for found in matches:
        cells = "".join(found.groups())
        cells = (cells.replace(".0", "") if form.wall == "0" else cells).translate(form.table)
        if cells.count("@") + cells.count("+") == 1 and ("$" in cells or "*" in cells):
            yield found.start(), found.end(), [cells[at : at + width] for at in range(0, len(cells), width)]


def _ragged_levels(text: str) -> Iterator[tuple[int, int, Level]]:
    for found in _RAGGED.finditer(text):
        before = text[max(0, found.start() - LONGEST_SIDE) : found.start()]
        rows = [row.rstrip() for row in (before[len(before.rstrip(" ")) :] + found[0]).splitlines()]
        with suppress(ValueError):
            if (level := parse_level(rows)) != [row.strip() for row in rows]:
                yield found.start(), found.end(), level
