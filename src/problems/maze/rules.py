"""The rules of a maze."""

import reprlib
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from harness import Game, InvalidAction, Json
from problems.maze.paths import MOVES, Start, level_of
from problems.maze.picture import draw
from problems.maze.settings import MazeSettings

FLOOR, WALL, START, GOAL, AGENT = range(5)
CODES = {"floor": (1, 0, 0), "wall": (2, 7, 0), "start": (11, 1, 0), "goal": (8, 2, 0), "agent": (10, 5, 1)}
CHARACTERS = ".#SGA"
SIDEWAYS = ((2, 3), (2, 3), (0, 1), (0, 1))
GOAL_REWARD = 1.0

_CODE_OF_KIND = np.array(list(CODES.values()), np.uint8)
_OFFSETS = tuple(MOVES.values())


class Costs(NamedTuple):
    move: float = 0.0
    blocked: float = 0.0
    delay: float = 0.0
    """What each step of the episode takes off the goal's reward."""


def costs(settings: MazeSettings, cells: int) -> Costs:
    return {
        "level": Costs(1 / settings.max_level, 3 / settings.max_level),
        "cells": Costs(1 / cells, 1 / cells),
        "cells_blocked": Costs(1 / cells, 3 / cells),
        "sparse": Costs(delay=0.9 / settings.max_steps),
        "blocked": Costs(blocked=1.0),
    }[settings.reward]


def margin_of(settings: MazeSettings) -> int:
    """How much wall goes round a layout, so that no move and no window leaves the array."""
    return settings.view_radius if settings.view == "LOCAL_VIEW" else 1


def scenery(start: Start, margin: int) -> NDArray[np.uint8]:
    """The kind of each cell, without the agent."""
    layout = start["layout"]
    kinds = np.full((len(layout) + 2 * margin, len(layout[0]) + 2 * margin), WALL, np.uint8)
    inner = kinds[margin:-margin, margin:-margin]
    inner[np.frombuffer("".join(layout).encode(), np.uint8).reshape(inner.shape) == ord(".")] = FLOOR
    inner[tuple(start["start"])], inner[tuple(start["goal"])] = START, GOAL
    return kinds


class Walk(Game):
    def __init__(self, start: Start, noise_seed: int, settings: MazeSettings) -> None:
        self._start, self._settings, self._margin = start, settings, margin_of(settings)
        self._kinds = scenery(start, self._margin)
        self._position = (start["start"][0] + self._margin, start["start"][1] + self._margin)
        self._costs = costs(settings, len(start["layout"]) * len(start["layout"][0]))
        self._chance = Random(noise_seed).random
        self._previous: int | None = None
        self._steps = self._blocked = 0
        self._visited = {self._position}

    @property
    def cell(self) -> tuple[int, int]:
        """The agent's row and column in the layout."""
        return self._position[0] - self._margin, self._position[1] - self._margin

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        return _CODE_OF_KIND[self._seen()].tolist(), [0, 1, 2, 3], {"view": self._settings.view}

    def step(self, action: Json) -> tuple[float, bool, bool]:
        if type(action) is not int or not 0 <= action <= 3:
            raise InvalidAction(f"{reprlib.repr(action)} is not an action. Use one of the integers 0, 1, 2 and 3.")
        down, right = _OFFSETS[self._executed(action)]
        self._previous = action
        self._steps += 1
        target = (self._position[0] + down, self._position[1] + right)
        entered = self._kinds[target]
        if entered == WALL:
            self._blocked += 1
            return 0.0 - self._costs.blocked, False, False
        self._position = target
        self._visited.add(target)
        if entered == GOAL:
            return GOAL_REWARD - self._costs.delay * self._steps, True, True
        return 0.0 - self._costs.move, False, False  # A plain minus would make -0.0 of a free move.

    def _executed(self, action: int) -> int:
        settings, chance = self._settings, self._chance
        if self._previous is not None and chance() < settings.sticky_prob:
            return self._previous
        if chance() < settings.random_prob:
            return int(chance() * len(MOVES))
        if settings.slippery and chance() >= settings.slippery_prob:
            return SIDEWAYS[action][chance() < 0.5]
        return action

    def _with_agent(self) -> NDArray[np.uint8]:
        kinds = self._kinds.copy()
        kinds[self._position] = AGENT
        return kinds

    def _seen(self) -> NDArray[np.uint8]:
        (row, column), margin = self._position, self._margin
        if self._settings.view == "FULL":
            return self._with_agent()[margin:-margin, margin:-margin]
        return self._with_agent()[row - margin : row + margin + 1, column - margin : column + margin + 1]

    # An agent may be shown these two, so they show no more than its observation does.
    def text(self) -> str:
        return "\n".join("".join(CHARACTERS[kind] for kind in row) for row in self._seen().tolist())

    def picture(self) -> Image:
        return draw(self.text().split("\n"))

    def metrics(self) -> dict[str, float]:
        solved = self._kinds[self._position] == GOAL
        efficiency = level_of(self._start) / self._steps if solved else 0.0
        return {
            **({"path_efficiency": efficiency} if solved else {}),
            "success_weighted_efficiency": efficiency,
            "blocked_moves": float(self._blocked),
            "revisits": float(self._steps - self._blocked - (len(self._visited) - 1)),
        }
