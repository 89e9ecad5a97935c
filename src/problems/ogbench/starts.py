"""Starts: one of a task's goals, and a seed that places the arm and the objects. Drawing one needs no simulator."""

from collections.abc import Callable
from random import Random
from typing import TypedDict
from weakref import WeakKeyDictionary

from problems.ogbench.tasks import GOALS

SEEDS = 1 << 48
"""Starts have seeds below this, and collected play has seeds from it upwards."""


class Start(TypedDict):
    goal: int
    seed: int


def family(seed: int) -> bytes:
    """The seed alone, because it places the arm and nudges the objects alike for every goal."""
    return b"%d" % seed


class Dealer:
    """Deals the goals in turn, so that any five neighbours in a list have one each."""

    def __init__(self) -> None:
        # Each list is drawn with a random generator of its own.
        self._last_goal: WeakKeyDictionary[Random, int] = WeakKeyDictionary()

    def draw(self, rng: Random, wanted: Callable[[bytes], bool]) -> Start | None:
        seed = int(rng.random() * SEEDS)
        if not wanted(family(seed)):
            return None
        last = self._last_goal.get(rng) or 1 + int(rng.random() * GOALS)
        self._last_goal[rng] = goal = last % GOALS + 1
        return Start(goal=goal, seed=seed)
