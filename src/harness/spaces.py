"""Describes a problem's actions to code that wants Gymnasium's spaces."""

from typing import NamedTuple


class Discrete(NamedTuple):
    """The integers from `first` on."""

    n: int
    first: int = 0


class Box(NamedTuple):
    """Lists of floats between two bounds, which have the action's shape."""

    low: list[float]
    high: list[float]
