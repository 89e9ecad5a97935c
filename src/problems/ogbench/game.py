"""One episode."""

import hashlib
import math
import struct
from functools import cache
from typing import TYPE_CHECKING

from harness import Game, InvalidAction, Json
from problems.ogbench import views
from problems.ogbench.simulator import borrowed
from problems.ogbench.starts import Start
from problems.ogbench.tasks import ACTION_SIZE, Task, read_state

if TYPE_CHECKING:
    from PIL.Image import Image

_EXAMPLE_ACTIONS = [[0.0] * ACTION_SIZE] + [
    [sign if index == axis else 0.0 for index in range(ACTION_SIZE)]
    for axis in range(ACTION_SIZE)
    for sign in (1.0, -1.0)
]
_FINGERPRINT_STEPS = 20


def _is_number(value: Json) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


class Manipulation(Game):
    def __init__(self, task: Task, start: Start) -> None:
        self._task = task
        with borrowed(task) as simulator:
            self._moment, self._goal = simulator.reset(start["goal"], start["seed"])

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        actions = [list(action) for action in _EXAMPLE_ACTIONS]
        return list(self._moment.observation), actions, {"goal": list(self._goal)}

    def step(self, action: Json) -> tuple[float, bool, bool]:
        if type(action) is not list or len(action) != ACTION_SIZE or not all(map(_is_number, action)):
            raise InvalidAction(f"an action is a list of {ACTION_SIZE} finite numbers from -1 to 1.")
        # The package does not clip, so a larger number would move the arm faster than the benchmark allows.
        clipped = [float(min(1, max(-1, value))) for value in action]
        with borrowed(self._task) as simulator:
            self._moment, solved = simulator.step(self._moment, clipped)
        return float(solved), solved, solved

    def text(self) -> str:
        return views.text(read_state(self._task, self._moment.observation), read_state(self._task, self._goal))

    def picture(self) -> "Image":
        task = self._task
        return views.picture(task, read_state(task, self._moment.observation), read_state(task, self._goal))

    def metrics(self) -> dict[str, float]:
        return {"share_in_place": sum(self._moment.in_place) / len(self._moment.in_place)}


@cache
def arithmetic_fingerprint(task: Task) -> str:
    """A hash of a short fixed episode. Processors round differently, and no version number shows it."""
    game, digest = Manipulation(task, Start(goal=1, seed=0)), hashlib.sha256()
    for step in range(_FINGERPRINT_STEPS):
        game.step([0.3, -0.2, -1.0, 0.5, step % 3 - 1])
        digest.update(struct.pack(f"<{task.observation_size}d", *game.observe()[0]))
    return digest.hexdigest()[:16]
