"""Ice: a game written for Playfield, and no part of ARC-AGI-3.

The skater slides until a wall stops it. A level is completed when it has crossed every gem. A hole, or the end of the
bar of moves, is a game over.
"""

from arcengine import ARCBaseGame, Level, Sprite

BOARDS = (
    (
        "##########",
        "#.....#..#",
        "#.......@#",
        "#.....#..#",
        "##.......#",
        "#*.....#.#",
        "#..#....##",
        "#......#.#",
        "#........#",
        "##########",
    ),
    (
        "##########",
        "##o....###",
        "#.*..#...#",
        "#........#",
        "##.......#",
        "#.....##.#",
        "#........#",
        "#.@.o#...#",
        "#...#...*#",
        "##########",
    ),
    (
        "##########",
        "#..#....##",
        "#.o..#...#",
        "#........#",
        "#*oo#..#.#",
        "##..#.#..#",
        "#..#....@#",
        "#...o.*..#",
        "#..*...#.#",
        "##########",
    ),
)
MOVES_ALLOWED = (16, 22, 28)
WALL, ICE, HOLE, GEM, SKATER, BAR = 3, 10, 5, 11, 8, 14
CELL, LEFT_MARGIN, BAR_ROW = 6, 2, 62
DIRECTIONS = {1: (0, -1), 2: (0, 1), 3: (-1, 0), 4: (1, 0)}


def _level(board: tuple[str, ...]) -> Level:
    ground = [[{"#": WALL, "o": HOLE}.get(cell, ICE) for cell in row] for row in board]
    sprites = [Sprite(ground, name="ground", x=LEFT_MARGIN, scale=CELL)]
    for y, row in enumerate(board):
        for x, cell in enumerate(row):
            if cell in "*@":
                name, colour, layer = ("gem", GEM, 1) if cell == "*" else ("skater", SKATER, 2)
                left, top = LEFT_MARGIN + x * CELL + 1, y * CELL + 1
                sprites.append(Sprite([[colour]], name=name, x=left, y=top, layer=layer, scale=CELL - 2))
    return Level(sprites, grid_size=(64, 64))


class Pf01(ARCBaseGame):
    def __init__(self) -> None:
        super().__init__("pf01", [_level(board) for board in BOARDS], available_actions=list(DIRECTIONS))

    def on_set_level(self, level: Level) -> None:
        (self.skater,) = level.get_sprites_by_name("skater")
        self.moves_left = MOVES_ALLOWED[self.level_index]
        self.bar = Sprite([[BAR] * self.moves_left], name="bar", x=LEFT_MARGIN, y=BAR_ROW, scale=2)
        level.add_sprite(self.bar)

    def step(self) -> None:
        """One cell of a slide. The engine calls it, and draws a frame, until the action is complete."""
        direction = DIRECTIONS.get(self.action.id.value)
        if direction is None:
            self.complete_action()
        elif self._cell(*direction) == "#" or not self._slide(*direction):
            self._end_move()

    def _cell(self, dx: int, dy: int) -> str:
        row, column = self.skater.y // CELL + dy, (self.skater.x - LEFT_MARGIN) // CELL + dx
        return str(BOARDS[self.level_index][row][column])

    def _slide(self, dx: int, dy: int) -> bool:
        """Move one cell, and say whether the skater is still on the ice."""
        self.skater.move(dx * CELL, dy * CELL)
        for gem in self.current_level.get_sprites_by_name("gem"):
            if (gem.x, gem.y) == (self.skater.x, self.skater.y):
                self.current_level.remove_sprite(gem)
        return self._cell(0, 0) != "o"

    def _end_move(self) -> None:
        self.moves_left -= 1
        self.bar.pixels[0, self.moves_left] = -1
        fell = self._cell(0, 0) == "o"
        if not fell and not self.current_level.get_sprites_by_name("gem"):
            self.next_level()
        elif fell or not self.moves_left:
            self.lose()
        self.complete_action()
