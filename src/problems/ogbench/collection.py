"""Collects play data with the package's oracles, which move one object after another to random places."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from harness import InputError, map_on_cores, progress, scratch_folder

from . import play_files
from .game import make_environment
from .play_files import PlayData
from .tasks import SEEDS, Task, read_state

VERSION = 1
"""Raise this whenever an episode would come out differently, so that cached episodes are not mixed with new ones."""
EPISODE_ROWS = 1001
_ATTEMPTS = 100
_MB_PER_PROCESS = 500

_global_generator = threading.Lock()


def collect(task: Task, episodes: int, folder: Path) -> PlayData:
    """Collect episodes of play on every core. Each is saved in `folder`, so that a later call goes on from there."""
    folder.mkdir(parents=True, exist_ok=True)
    paths, parts = [folder / f"{number:05}.npz" for number in range(episodes)], {}
    with progress(f"Collecting {task.name} play (episodes)", episodes) as advance:
        for number, path in enumerate(paths):
            with suppress(InputError):  # Missing or damaged.
                parts[number] = play_files.read(path, task)
                advance(1)
        missing = [number for number in range(episodes) if number not in parts]
        for number, episode in map_on_cores(_Collector(task), missing, _MB_PER_PROCESS):
            _save(episode, paths[number])
            parts[number] = episode
            advance(1)
    return {name: np.concatenate([parts[number][name] for number in range(episodes)]) for name in parts[0]}


class _Collector:
    """Plays episodes by their numbers, in an environment that it makes when it is first called."""

    def __init__(self, task: Task) -> None:
        self._task = task

    @cached_property
    def _env(self) -> Any:
        return make_environment(self._task, mode="data_collection", terminate_at_goal=False)

    def __call__(self, number: int) -> PlayData:
        return _usable_episode(self._task, self._env, number)


def _save(episode: dict[str, Any], path: Path) -> None:
    with scratch_folder(path.parent) as staging:
        np.savez(staging / path.name, **episode)
        os.replace(staging / path.name, path)


def _usable_episode(task: Task, env: Any, number: int) -> PlayData:
    for attempt in range(_ATTEMPTS):
        # No start has such a seed, whatever the key, so no held-out episode is played here.
        episode = _play(task, env, SEEDS + number * _ATTEMPTS + attempt)
        if not (task.has_drawer_and_window and _loses_cube(task, episode)):
            return episode
    raise RuntimeError(f"the oracles lost the cube in {_ATTEMPTS} episodes in a row")


def _loses_cube(task: Task, episode: PlayData) -> bool:
    """Return whether the scene's cube reaches the window, or reaches the cabinet without being in the drawer."""
    positions = (read_state(task, row).cubes[0].position for row in episode["observations"].tolist())
    return any(y >= 0.29 or (y <= -0.3 and not 0.06 <= z <= 0.08) for _, y, z in positions)


@contextmanager
def _seeded_globally(seed: int) -> Iterator[None]:
    """Seed NumPy's global generator, from which the oracles draw, and restore it afterwards."""
    with _global_generator:
        saved = np.random.get_state()
        np.random.seed(divmod(seed, 1 << 32))
        try:
            yield
        finally:
            np.random.set_state(saved)


def _oracles(task: Task, env: Any) -> dict[str, Any]:
    from ogbench.manipspace.oracles.plan import button_plan, cube_plan, drawer_plan, window_plan

    return {
        "cube": cube_plan.CubePlanOracle(env=env),
        "button": button_plan.ButtonPlanOracle(env=env, gripper_always_closed=not task.cubes),
        "drawer": drawer_plan.DrawerPlanOracle(env=env),
        "window": window_plan.WindowPlanOracle(env=env),
    }


def _play(task: Task, env: Any, seed: int) -> PlayData:
    oracles = _oracles(task, env)
    observations = np.empty((EPISODE_ROWS, task.observation_size), np.float32)
    actions = []
    with _seeded_globally(seed):
        p_stack = np.random.uniform(*task.p_stack_range)
        obs, info = env.reset(seed=seed)
        oracle = None
        for row in range(EPISODE_ROWS):
            if oracle is None or oracle.done:
                if oracle is not None:
                    _, info = env.set_new_target(p_stack=p_stack)
                oracle = oracles[info["privileged/target_task"]]
                oracle.reset(obs, info)
            observations[row] = obs
            actions.append(oracle.select_action(obs, info))
            obs, _, _, _, info = env.step(actions[-1])
    terminals = np.arange(EPISODE_ROWS) == EPISODE_ROWS - 1
    return {"observations": observations, "actions": np.array(actions, np.float32), "terminals": terminals}
