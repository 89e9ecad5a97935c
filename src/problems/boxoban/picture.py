"""Draws a Sokoban position."""

from functools import cache

from PIL import Image, ImageDraw

_LARGEST_TILE, _LARGEST_PICTURE, _OVERSAMPLING = 32, 768, 4
_WALL, _FLOOR, _GOAL, _PLAYER = "#39404e", "#ece7dc", "#d1495b", "#2b6cb0"
_BOX = {"$": ("#e0a43b", "#9c6b17"), "*": ("#4caf7d", "#27734c")}


@cache
def _tile(character: str, size: int) -> Image.Image:
    side = size * _OVERSAMPLING
    tile = Image.new("RGB", (side, side), _WALL if character == "#" else _FLOOR)
    pen = ImageDraw.Draw(tile)

    def inset(share: float) -> tuple[float, float, float, float]:
        return side * share, side * share, side * (1 - share), side * (1 - share)

    if character in _BOX:
        pen.rounded_rectangle(inset(0.08), side * 0.12, *_BOX[character], width=max(1, side // 14))
    if character in "@+":
        pen.ellipse(inset(0.14), _PLAYER)
    if character in ".+*":
        pen.ellipse(inset(0.36), _GOAL if character == "." else _FLOOR)
    return tile.reduce(_OVERSAMPLING)


def draw(rows: list[str]) -> Image.Image:
    size = min(_LARGEST_TILE, _LARGEST_PICTURE // max(len(rows), len(rows[0])))
    picture = Image.new("RGB", (size * len(rows[0]), size * len(rows)))
    for y, row in enumerate(rows):
        for x, character in enumerate(row):
            picture.paste(_tile(character, size), (x * size, y * size))
    return picture
