"""The one place that imports `minigrid`. Import this module only once a task is played."""

import os
from importlib.metadata import version
from typing import Any

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

import gymnasium
from gymnasium.envs.registration import load_env_creator
from minigrid.core import constants
from minigrid.core.actions import Actions
from minigrid.envs.babyai.core import roomgrid_level, verifier
from minigrid.minigrid_env import MiniGridEnv

MissingDependency = gymnasium.error.DependencyNotInstalled
OBJECTS: dict[str, int] = constants.OBJECT_TO_IDX
COLORS: dict[str, int] = constants.COLOR_TO_IDX
DOOR_STATES: dict[str, int] = constants.STATE_TO_IDX
ACTIONS: dict[str, int] = {action.name: int(action) for action in Actions}

_MOST_BABYAI_TRIPS = 8  # A mission has up to four instructions, and "put next to" takes two trips.

# BabyAI prints each layout that it rejects. Redirecting stdout would silence other threads too.
roomgrid_level.print = lambda *_: None


def task_ids() -> list[str]:
    return [name for name, spec in gymnasium.registry.items() if str(spec.entry_point).startswith("minigrid.")]


def make(task: str) -> Any:
    """A bare environment that has not been reset, and whose `reset` and `step` give no observation."""
    spec = gymnasium.registry[task]
    env = load_env_creator(spec.entry_point)(**spec.kwargs)
    # The partial view is most of the cost of a step, and is often not wanted.
    env.gen_obs = dict
    return env


def partial_view(env: Any) -> list[list[list[int]]]:
    image: list[list[list[int]]] = type(env).gen_obs(env)["image"].tolist()
    return image


def cell_codes(env: Any) -> list[tuple[int, int, int]]:
    """Row after row. Equal to `grid.encode()`, which fills an array a number at a time."""
    empty = (OBJECTS["empty"], 0, 0)
    return [empty if thing is None else thing.encode() for thing in env.grid.grid]


def has_fixed_limit(env: Any) -> bool:
    """BabyAI sets each episode's step limit by its mission."""
    return bool(getattr(env, "fixed_max_steps", True))


def longest_episode(env: Any) -> int:
    if has_fixed_limit(env):
        return int(env.max_steps)
    return int(_MOST_BABYAI_TRIPS * env.room_size**2 * env.num_rows * env.num_cols)


def has_plain_rules(env: Any) -> bool:
    """Whether the task adds no rule of its own, so that only a goal square solves it."""
    return type(env).step is MiniGridEnv.step


def versions() -> dict[str, str]:
    # NumPy's generators lay the levels out, and may give other numbers after a feature release.
    found = {"minigrid": version("minigrid"), "numpy": ".".join(version("numpy").split(".")[:2])}
    return found | ({"BABYAI_DONE_ACTIONS": "set"} if verifier.use_done_actions else {})
