"""Choices for generators. They use only `rng.random()`, whose values Python keeps the same from version to version,
so that a key lists the same starts everywhere.
"""

from collections.abc import Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")


def pick(rng: Random, options: Sequence[T]) -> T:
    return options[int(rng.random() * len(options))]


def sample(rng: Random, options: Sequence[T], count: int) -> list[T]:
    left = list(options)
    return [left.pop(int(rng.random() * len(left))) for _ in range(count)]
