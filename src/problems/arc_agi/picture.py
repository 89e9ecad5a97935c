"""Draws a grid in the colours of ARC-AGI-3."""

import numpy as np
from PIL import Image

PALETTE = (
    *("ffffff", "cccccc", "999999", "666666", "333333", "000000", "e53aa3", "ff7bcc"),
    *("f93c31", "1e93ff", "88d8f1", "ffdc00", "ff851b", "921231", "4fcc30", "a356d6"),
)
_RGB = np.frombuffer(bytes.fromhex("".join(PALETTE)), np.uint8).reshape(-1, 3)
_PIXELS_PER_CELL = 5


def draw(grid: list[list[int]]) -> Image.Image:
    return Image.fromarray(_RGB[np.array(grid)].repeat(_PIXELS_PER_CELL, 0).repeat(_PIXELS_PER_CELL, 1))
