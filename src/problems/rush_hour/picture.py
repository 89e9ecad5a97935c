"""Draws a Rush Hour position."""

from PIL import Image, ImageDraw

from problems.rush_hour.board import RED, exit_row, pieces_of, side_of, walls_of

_TILE, _RIM, _OVERSAMPLING = 48, 12, 2
_WALL, _FLOOR, _LINE, _RED = "#39404e", "#ece7dc", "#dcd5c5", "#d1343f"
_COLOURS = ("#2b6cb0", "#4caf7d", "#e0a43b", "#7c6bb0", "#3aa6b9", "#8a9a3b", "#8c7a6b")


def draw(board: str) -> Image.Image:
    side, tile, rim = side_of(board), _TILE * _OVERSAMPLING, _RIM * _OVERSAMPLING
    picture = Image.new("RGB", (side * tile + 2 * rim,) * 2, _WALL)
    pen = ImageDraw.Draw(picture)

    def box(first: int, last: int, inset: int = 0) -> tuple[int, int, int, int]:
        left, top = rim + first % side * tile, rim + first // side * tile
        right, bottom = rim + (last % side + 1) * tile, rim + (last // side + 1) * tile
        return left + inset, top + inset, right - inset - 1, bottom - inset - 1

    for cell in range(side * side):
        pen.rectangle(box(cell, cell), _FLOOR, _LINE, _OVERSAMPLING)
    for cell in walls_of(board):
        pen.rectangle(box(cell, cell), _WALL)
    gap = rim + exit_row(side) * tile
    pen.rectangle((rim + side * tile, gap, picture.width, gap + tile - 1), _FLOOR)
    for piece in pieces_of(board):
        letter = board[piece.first]
        colour = _RED if letter == RED else _COLOURS[ord(letter) % len(_COLOURS)]
        pen.rounded_rectangle(box(piece.first, piece.cells[-1], tile // 12), tile // 5, colour)
    return picture.reduce(_OVERSAMPLING)
