"""A picture of an observation, real or predicted."""

import colorsys
import json
from contextlib import suppress
from typing import Any

from PIL import Image, ImageDraw

from harness import Json, Problem

_SIDE, _LARGEST_GRID, _MOST_LINES = 320, 256, 28


def draw(problem: Problem[Any] | None, observation: Json) -> Image.Image:
    """The problem's own drawing; failing that a grid of colours, or else the text."""
    frame: Any = observation.get("frame") if isinstance(observation, dict) else observation
    if problem and len(json.dumps(frame)) < 1 << 20:
        with suppress(Exception):  # A model can predict anything.
            if picture := problem.draw(frame):
                return picture
    return _grid(frame) if is_grid(frame) and max(len(frame), len(frame[0])) <= _LARGEST_GRID else _text(frame)


def is_grid(value: Json) -> bool:
    """Rows of equal length, whose cells are numbers or a few numbers each."""
    if not isinstance(value, list) or not value or not all(isinstance(row, list) and row for row in value):
        return False
    return all(len(row) == len(value[0]) and all(map(_is_cell, row)) for row in value)


def _is_cell(cell: Json) -> bool:
    if isinstance(cell, list):
        return len(cell) <= 4 and all(isinstance(part, int | float) for part in cell)
    return not isinstance(cell, dict)


def _grid(rows: list[list[Json]]) -> Image.Image:
    picture = Image.new("RGB", (len(rows[0]), len(rows)))
    picture.putdata([_colour(cell) for row in rows for cell in row])
    scale = max(1, _SIDE // max(picture.size))
    return picture.resize((picture.width * scale, picture.height * scale), Image.Resampling.NEAREST)


def _colour(cell: Json) -> tuple[int, int, int]:
    number = cell if type(cell) is int else sum(place * ord(letter) for place, letter in enumerate(str(cell), 1))
    red, green, blue = colorsys.hsv_to_rgb(number % 1000 * 0.381966 % 1, 0.55, 0.9 - 0.25 * (number % 2))
    return (int(red * 255), int(green * 255), int(blue * 255)) if number else (236, 231, 220)


def _text(frame: Json) -> Image.Image:
    text = json.dumps(frame)[-60 * _MOST_LINES :]
    picture = Image.new("RGB", (400, 15 * _MOST_LINES), "white")
    ImageDraw.Draw(picture).text((4, 4), "\n".join(text[at : at + 60] for at in range(0, len(text), 60)), "black")
    return picture
