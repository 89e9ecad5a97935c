"""Playfield's two games, Ice and Lamps. A model must foresee each new level, so it has to know them all."""

from dataclasses import dataclass

Cell = tuple[int, int]

# The eight by eight cells inside each level's walls.
_ICE = (
    ".....#.........@.....#..#.......*.....#...#....#......#.........",
    "#o....##.*..#...........#............##..........@.o#......#...*",
    "..#....#.o..#...........*oo#..#.#..#.#....#....@...o.*....*...#.",
)
ICE = [{(1 + at // 8, 1 + at % 8): mark for at, mark in enumerate(level) if mark != "#"} for level in _ICE]
LAMPS = (("..*", "*.*", "..."), ("*...", ".***", "..*.", "**.."), ("**.**", "**.**", ".*..*", "...*.", "....."))
MOVES = (16, 22, 28)
LAMP, PITCH = 10, 12


@dataclass(frozen=True)
class State:
    is_ice: bool
    level: int
    marks: frozenset[Cell]
    """The gems that are left, or the lamps that are on."""
    skater: Cell | None
    moves: int
    status: str = "NOT_FINISHED"
    milestones: tuple[str, ...] = ()
    is_first: bool = False


def begin(is_ice: bool, level: int) -> State:
    lamps = {(y, x): mark for y, row in enumerate(LAMPS[level]) for x, mark in enumerate(row)}
    cells = ICE[level] if is_ice else lamps
    skater = next((cell for cell, mark in cells.items() if mark == "@"), None)
    return State(is_ice, level, frozenset(cell for cell, mark in cells.items() if mark == "*"), skater, MOVES[level])


def lamps_of(level: int) -> dict[Cell, Cell]:
    """The top left pixel of each lamp."""
    side = len(LAMPS[level])
    corner = (64 + PITCH - LAMP - PITCH * side) // 2
    return {(y, x): (corner + y * PITCH - 2, corner + x * PITCH) for y in range(side) for x in range(side)}
