"""Lets any number of games share a few simulators, each of which takes a second and 150 MB to make.

A game is only a `Moment`. Every step loads it into whichever simulator is free, so what that one played before
can't matter.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

from problems.ogbench.environment import make_environment
from problems.ogbench.tasks import Task

_PHYSICS = mujoco.mjtState.mjSTATE_INTEGRATION
_ATTRIBUTES = ("_cur_button_states", "_target_button_states", "_target_drawer_pos", "_target_window_pos")
"""What the package's environments keep outside MuJoCo."""


class Memory(NamedTuple):
    """All that the next step depends on."""

    physics: NDArray[np.float64]
    site_positions: NDArray[np.float64]
    site_rotations: NDArray[np.float64]
    """An action is relative to the gripper's site, which lags a physics step behind and so can't be recomputed."""
    damping: NDArray[np.float64]
    """The scene locks its drawer and window by changing this in the model."""
    attributes: dict[str, Any]
    random_state: dict[str, Any]


class Moment(NamedTuple):
    observation: list[float]
    in_place: list[bool]
    """Whether each cube, button, drawer and window is as the goal wants it."""
    memory: Memory


class Simulator:
    def __init__(self, task: Task) -> None:
        self._environment = make_environment(task)
        self._pristine = self._save()

    def reset(self, goal: int, seed: int) -> tuple[Moment, list[float]]:
        """Return the first moment and the goal's observation."""
        self._load(self._pristine)
        observation, info = self._environment.reset(seed=seed, options={"task_id": goal})
        return self._moment(observation), info["goal"].tolist()

    def step(self, moment: Moment, action: Sequence[float]) -> tuple[Moment, bool]:
        """Return the next moment and whether it is a success."""
        self._load(moment.memory)
        observation, _, _, _, info = self._environment.step(action)
        return self._moment(observation), bool(info["success"])

    def _moment(self, observation: NDArray[np.float64]) -> Moment:
        return Moment(observation.tolist(), np.hstack(self._environment._compute_successes()).tolist(), self._save())

    def _save(self) -> Memory:
        environment = self._environment
        model, data = environment.model, environment.data
        physics = np.empty(mujoco.mj_stateSize(model, _PHYSICS))
        mujoco.mj_getState(model, data, physics, _PHYSICS)
        return Memory(
            physics,
            data.site_xpos.copy(),
            data.site_xmat.copy(),
            model.dof_damping.copy(),
            {name: copy(getattr(environment, name)) for name in _ATTRIBUTES if hasattr(environment, name)},
            environment.np_random.bit_generator.state,
        )

    def _load(self, memory: Memory) -> None:
        environment = self._environment
        model, data = environment.model, environment.data
        mujoco.mj_setState(model, data, memory.physics, _PHYSICS)
        data.site_xpos[:], data.site_xmat[:] = memory.site_positions, memory.site_rotations
        model.dof_damping[:] = memory.damping
        for name, value in memory.attributes.items():
            setattr(environment, name, copy(value))
        environment.np_random.bit_generator.state = memory.random_state


_idle: defaultdict[str, list[Simulator]] = defaultdict(list)


@contextmanager
def borrowed(task: Task) -> Iterator[Simulator]:
    """There are never more of a task's simulators than threads that have stepped it at the same time."""
    simulator = None
    with suppress(IndexError):
        simulator = _idle[task.name].pop()
    simulator = simulator or Simulator(task)
    yield simulator
    _idle[task.name].append(simulator)  # Not reached after an error, which may have left it broken.
