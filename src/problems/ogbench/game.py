"""Plays episodes in MuJoCo.

A simulator takes a second and 150 MB to make, so any number of games share a few. A game holds only a saved state,
which each step loads into a free simulator, unless that is in it already. What that simulator played before
therefore has no effect.
"""

import hashlib
import math
import struct
import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from functools import cache, cached_property, partial
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.registration import load_env_creator
from numpy.typing import NDArray

from harness import Game, InvalidAction, Json

from . import views
from .tasks import ACTION_SIZE, Start, Task, read_state

if TYPE_CHECKING:
    from PIL.Image import Image

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", module="glfw")  # It complains where there is no screen, and none is used.
    from ogbench.manipspace.envs import scene_env

# The scene prints when it puts back a cube that flew off, and standard output is for results.
scene_env.print = partial(print, file=sys.stderr)

_building = threading.Lock()  # dm_control's model parser has global state.


class _SeededGoals:
    """A mixin that seeds the random actions with which a reset settles its goal. The package leaves them unseeded."""

    @cached_property
    def action_space(self) -> Any:
        return gymnasium.spaces.Box(-1.0, 1.0, (ACTION_SIZE,))

    def reset(self, *, seed: int, options: dict[str, int] | None = None) -> Any:
        self.action_space.seed(seed)
        return super().reset(seed=seed, options=options)  # type: ignore[misc]


def make_environment(task: Task, **options: Any) -> Any:
    """Make the package's environment for a task, changed so that its episodes are repeatable."""
    spec = gymnasium.spec(f"{task.package_name}-v0")
    original = load_env_creator(spec.entry_point)
    with _building:
        env = type(original.__name__, (_SeededGoals, original), {})(**spec.kwargs, **options)
        # The first reset compiles the model and takes another path than later ones, so no episode gets it.
        env.reset(seed=0, options={"task_id": 1})
    return env


_PHYSICS = mujoco.mjtState.mjSTATE_INTEGRATION
_ATTRIBUTES = ("_cur_button_states", "_target_button_states", "_target_drawer_pos", "_target_window_pos")
"""The package's environments keep these parts of their state outside MuJoCo."""


class SimulatorState(NamedTuple):
    """Everything that the next step depends on."""

    physics: NDArray[np.float64]
    site_positions: NDArray[np.float64]
    site_rotations: NDArray[np.float64]
    """An action is relative to the gripper's site, which lags a physics step behind and so can't be recomputed."""
    damping: NDArray[np.float64]
    """The scene locks its drawer and window by changing this in the model."""
    attributes: dict[str, Any]
    random_state: dict[str, Any]


class Timestep(NamedTuple):
    """An observation, with the simulator's state at that point."""

    obs: list[float]
    state: SimulatorState


class Simulator:
    """An environment whose state is passed in and out at every step."""

    def __init__(self, task: Task) -> None:
        self._env = make_environment(task)
        # The package measures the scene three times a step. We read none of its `info` but `success`, which `step`
        # adds, and only buttons depend on how things stood before.
        self._env.get_step_info = dict
        if not task.buttons:
            self._env.pre_step = lambda: None
        self._initial_state = self._latest_state = self._save()

    def reset(self, goal: int, seed: int) -> tuple[Timestep, list[float]]:
        """Return the first timestep and the goal's observation."""
        self._load(self._initial_state)
        obs, info = self._env.reset(seed=seed, options={"task_id": goal})
        return self._timestep(obs), info["goal"].tolist()

    def step(self, timestep: Timestep, action: Sequence[float]) -> tuple[Timestep, bool]:
        """Return the next timestep and whether it is a success."""
        self._load(timestep.state)
        obs, _, _, _, info = self._env.step(action)
        return self._timestep(obs), bool(info["success"])

    def in_place(self, timestep: Timestep) -> list[bool]:
        """Say of each cube, button, drawer and window whether it matches the goal."""
        self._load(timestep.state)
        return list(map(bool, np.hstack(self._env._compute_successes())))

    def _timestep(self, obs: NDArray[np.float64]) -> Timestep:
        self._latest_state = self._save()
        return Timestep(obs.tolist(), self._latest_state)

    def _save(self) -> SimulatorState:
        env = self._env
        model, data = env.model, env.data
        physics = np.empty(mujoco.mj_stateSize(model, _PHYSICS))
        mujoco.mj_getState(model, data, physics, _PHYSICS)
        return SimulatorState(
            physics,
            data.site_xpos.copy(),
            data.site_xmat.copy(),
            model.dof_damping.copy(),
            {name: copy(getattr(env, name)) for name in _ATTRIBUTES if hasattr(env, name)},
            env.np_random.bit_generator.state,
        )

    def _load(self, state: SimulatorState) -> None:
        if state is self._latest_state:
            return
        env, self._latest_state = self._env, state
        model, data = env.model, env.data
        mujoco.mj_setState(model, data, state.physics, _PHYSICS)
        data.site_xpos[:], data.site_xmat[:] = state.site_positions, state.site_rotations
        model.dof_damping[:] = state.damping
        for name, value in state.attributes.items():
            setattr(env, name, copy(value))
        env.np_random.bit_generator.state = state.random_state


_idle: defaultdict[str, list[Simulator]] = defaultdict(list)


@contextmanager
def borrow_simulator(task: Task) -> Iterator[Simulator]:
    """Lend an idle simulator, or a new one. A task never has more of them than threads that stepped it at once."""
    simulator = None
    with suppress(IndexError):
        simulator = _idle[task.name].pop()
    simulator = simulator or Simulator(task)
    yield simulator
    _idle[task.name].append(simulator)  # Not reached after an error, which may have left it broken.


_EXAMPLE_ACTIONS = [[0.0] * ACTION_SIZE] + [
    [sign if index == axis else 0.0 for index in range(ACTION_SIZE)]
    for axis in range(ACTION_SIZE)
    for sign in (1.0, -1.0)
]
_FINGERPRINT_STEPS = 20


def _is_number(value: Json) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


class ManipulationGame(Game):
    """One episode of a manipulation task."""

    def __init__(self, task: Task, start: Start) -> None:
        self._task = task
        with borrow_simulator(task) as simulator:
            self._timestep, self._goal = simulator.reset(start["goal"], start["seed"])

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        actions = [list(action) for action in _EXAMPLE_ACTIONS]
        return list(self._timestep.obs), actions, {"goal": list(self._goal)}

    def step(self, action: Json) -> tuple[float, bool, bool]:
        if type(action) is not list or len(action) != ACTION_SIZE or not all(map(_is_number, action)):
            raise InvalidAction(f"an action is a list of {ACTION_SIZE} finite numbers from -1 to 1.")
        # The package does not clip, so a larger number would move the arm faster than the benchmark allows.
        clipped = [float(min(1, max(-1, value))) for value in action]
        with borrow_simulator(self._task) as simulator:
            self._timestep, solved = simulator.step(self._timestep, clipped)
        return float(solved), solved, solved

    def sample_action(self, rng: Random) -> Json:
        return [2 * rng.random() - 1 for _ in range(ACTION_SIZE)]

    def action_name(self, action: Json) -> str:
        parts = zip(("x", "y", "z", "yaw", "fingers"), action, strict=True)
        return ", ".join(f"{name} {min(1, max(-1, value)):+.2f}" for name, value in parts)

    def text(self) -> str:
        return views.text(read_state(self._task, self._timestep.obs), read_state(self._task, self._goal))

    def picture(self) -> "Image":
        task = self._task
        return views.picture(task, read_state(task, self._timestep.obs), read_state(task, self._goal))

    def metrics(self) -> dict[str, float]:
        with borrow_simulator(self._task) as simulator:
            in_place = simulator.in_place(self._timestep)
        return {"share_in_place": sum(in_place) / len(in_place)}


@cache
def arithmetic_fingerprint(task: Task) -> str:
    """Hash a short fixed episode. Processors round differently, and no version number shows it."""
    game, digest = ManipulationGame(task, Start(goal=1, seed=0)), hashlib.sha256()
    for step in range(_FINGERPRINT_STEPS):
        game.step([0.3, -0.2, -1.0, 0.5, step % 3 - 1])
        digest.update(struct.pack(f"<{task.observation_size}d", *game.observe()[0]))
    return digest.hexdigest()[:16]
