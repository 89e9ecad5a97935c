"""The rules of Sokoban. A level is a list of equally long rows, in the usual characters."""

import reprlib
from typing import TypeAlias

from PIL.Image import Image

from harness import Game, InvalidAction, Json
from problems.boxoban.picture import draw

Level: TypeAlias = list[str]

WALL, FLOOR, GOAL, BOX_ON_GOAL, BOX, PLAYER, PLAYER_ON_GOAL = range(7)
CELL_NAMES = ("wall", "floor", "goal", "box on goal", "box", "player", "player on goal")
CHARACTERS = "# .*$@+"
MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
STEP_REWARD, BOX_REWARD, SOLVE_REWARD = -0.1, 1.0, 10.0
CODES = bytes.maketrans(CHARACTERS.encode(), bytes(range(7)))

_OFFSETS = tuple(MOVES.values())
_WITH_PLAYER = {FLOOR: PLAYER, BOX: PLAYER, GOAL: PLAYER_ON_GOAL, BOX_ON_GOAL: PLAYER_ON_GOAL}


class Sokoban(Game):
    __slots__ = ("_boxes", "_column", "_grid", "_loose", "_pushes", "_row")

    def __init__(self, level: Level) -> None:
        self._grid = [list(row.encode().translate(CODES)) for row in level]
        cells = "".join(level)
        self._row, self._column = divmod(max(cells.find("@"), cells.find("+")), len(level[0]))
        self._loose = cells.count("$")
        self._boxes = self._loose + cells.count("*")
        self._pushes = 0

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        return [*map(list.copy, self._grid)], [0, 1, 2, 3], {}

    def step(self, action: Json) -> tuple[float, bool, bool]:
        if type(action) is not int or not 0 <= action <= 3:
            raise InvalidAction(f"{reprlib.repr(action)} is not an action. Use one of the integers 0, 1, 2 and 3.")
        grid, (down, right) = self._grid, _OFFSETS[action]
        row, column = self._row + down, self._column + right
        entered, placed = grid[row][column], 0
        if entered == WALL:
            return STEP_REWARD, False, False
        if entered in (BOX, BOX_ON_GOAL):
            beyond = grid[row + down][column + right]
            if beyond not in (FLOOR, GOAL):
                return STEP_REWARD, False, False
            grid[row + down][column + right] = BOX if beyond == FLOOR else BOX_ON_GOAL
            placed = (beyond == GOAL) - (entered == BOX_ON_GOAL)
            self._loose -= placed
            self._pushes += 1
        left = grid[self._row]
        left[self._column] = FLOOR if left[self._column] == PLAYER else GOAL
        grid[row][column] = _WITH_PLAYER[entered]
        self._row, self._column = row, column
        if self._loose:
            return STEP_REWARD + BOX_REWARD * placed, False, False
        return STEP_REWARD + BOX_REWARD * placed + SOLVE_REWARD, True, True

    def text(self) -> str:
        return "\n".join("".join(CHARACTERS[cell] for cell in row) for row in self._grid)

    def picture(self) -> Image:
        return draw(self.text().split("\n"))

    def metrics(self) -> dict[str, float]:
        return {"boxes_on_goals": self._boxes - self._loose, "pushes": self._pushes}
