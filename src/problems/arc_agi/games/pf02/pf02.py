"""Lamps: a game written for Playfield, and no part of ARC-AGI-3. Its rule is that of the puzzle Lights Out.

A click switches a lamp and its four neighbours. A level is completed when all are off. The end of the bar of clicks is
a game over.
"""

from arcengine import ARCBaseGame, GameAction, Level, Sprite

BOARDS = (
    ("..*", "*.*", "..."),
    ("*...", ".***", "..*.", "**.."),
    ("**.**", "**.**", ".*..*", "...*.", "....."),
)
CLICKS_ALLOWED = (16, 22, 28)
ON, OFF, BAR = 12, 3, 14
LAMP, PITCH, LEFT_MARGIN, BAR_ROW = 10, 12, 2, 62


def _level(board: tuple[str, ...]) -> Level:
    corner = (64 + PITCH - LAMP - PITCH * len(board)) // 2
    lamps = [
        Sprite([[ON if cell == "*" else OFF]], name="lamp", x=corner + x * PITCH, y=corner + y * PITCH - 2, scale=LAMP)
        for y, row in enumerate(board)
        for x, cell in enumerate(row)
    ]
    return Level(lamps, grid_size=(64, 64))


class Pf02(ARCBaseGame):
    def __init__(self) -> None:
        super().__init__("pf02", [_level(board) for board in BOARDS], available_actions=[6])

    def on_set_level(self, level: Level) -> None:
        self.lamps = level.get_sprites_by_name("lamp")
        self.clicks_left = CLICKS_ALLOWED[self.level_index]
        self.bar = Sprite([[BAR] * self.clicks_left], name="bar", x=LEFT_MARGIN, y=BAR_ROW, scale=2)
        level.add_sprite(self.bar)

    def step(self) -> None:
        if self.action.id == GameAction.ACTION6:
            self._click(self.action.data["x"], self.action.data["y"])
        self.complete_action()

    def _click(self, x: int, y: int) -> None:
        clicked = next((lamp for lamp in self.lamps if 0 <= x - lamp.x < LAMP and 0 <= y - lamp.y < LAMP), None)
        for lamp in self.lamps:
            if clicked is not None and abs(lamp.x - clicked.x) + abs(lamp.y - clicked.y) <= PITCH:
                lamp.pixels[0, 0] = OFF if lamp.pixels[0, 0] == ON else ON
        self.clicks_left -= 1
        self.bar.pixels[0, self.clicks_left] = -1
        if all(lamp.pixels[0, 0] == OFF for lamp in self.lamps):
            self.next_level()
        elif not self.clicks_left:
            self.lose()
