"""Draws a maze."""

from functools import cache

from PIL import Image, ImageDraw

_LARGEST_TILE, _LARGEST_PICTURE, _OVERSAMPLING = 32, 512, 4
_WALL, _FLOOR, _START, _GOAL, _AGENT = "#39404e", "#ece7dc", "#9db8d9", "#4caf7d", "#2b6cb0"


@cache
def _tile(character: str, size: int) -> Image.Image:
    side = size * _OVERSAMPLING
    tile = Image.new("RGB", (side, side), _WALL if character == "#" else _FLOOR)
    pen, box = ImageDraw.Draw(tile), (side * 0.12, side * 0.12, side * 0.88, side * 0.88)
    if character == "S":
        pen.ellipse(box, outline=_START, width=max(1, side // 8))
    elif character == "G":
        pen.rounded_rectangle(box, side * 0.12, _GOAL)
    elif character == "A":
        pen.ellipse(box, _AGENT)
    return tile.reduce(_OVERSAMPLING)


def draw(rows: list[str]) -> Image.Image:
    size = min(_LARGEST_TILE, _LARGEST_PICTURE // max(len(rows), len(rows[0])))
    picture = Image.new("RGB", (size * len(rows[0]), size * len(rows)), _FLOOR)
    for y, row in enumerate(rows):
        for x, character in enumerate(row):
            if character != ".":
                picture.paste(_tile(character, size), (x * size, y * size))
    return picture
