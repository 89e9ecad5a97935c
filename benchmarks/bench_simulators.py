"""Sandboxed scoring of pictures and of physics, beside Gymnasium's own loop in one process."""

import os
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.common import ROOT, Figure, not_measured, sized, spared
from benchmarks.speeds import in_turns


class Case(NamedTuple):
    what: str
    id: str
    """Gymnasium's."""
    library: str
    action: Any
    steps: int
    episodes: int
    bare_episodes: int
    rounds: int
    least: float
    problem: tuple[str, ...] = ()
    """The settings, where it is not played as `problem=gymnasium`."""


CUBE = ("problem=ogbench", "problem.tasks=[cube_double]")
CASES = (
    Case("Frames of 210x160x3", "frames_env:Frames-v0", "gymnasium", 0, 500, 50, 10, 3, 0.25),
    Case("CarRacing", "CarRacing-v3", "Box2D", [0.0, 0.0, 0.0], 200, 24, 2, 1, 1.4),
    Case("HalfCheetah", "HalfCheetah-v5", "mujoco", [0.0] * 6, 1000, 200, 20, 1, 0.7),
    Case(
        "OGBench's `cube_double`", "ogbench.manipspace:cube-double-v0", "ogbench", [0.0] * 5, 500, 40, 4, 3, 1.5, CUBE
    ),
)


def bare_rate(case: Case) -> float:
    """One instance, which is made before the clock starts, and reset for each episode."""
    import gymnasium
    import numpy as np

    with gymnasium.make(case.id, max_episode_steps=case.steps, disable_env_checker=True) as env:
        action = np.array(case.action, env.action_space.dtype)
        env.reset(seed=0)
        began, steps = time.perf_counter(), 0
        for seed in range(case.bare_episodes):
            env.reset(seed=seed)
            over = False
            while not over:
                _, _, terminated, truncated, _ = env.step(action)
                over, steps = terminated or truncated, steps + 1
        return steps / (time.perf_counter() - began)


def figures(folder: Path, case: Case) -> Iterator[Figure]:
    what = f"{case.what}, {case.episodes} episodes of {case.steps:,} steps"
    if not find_spec(case.library):
        yield not_measured(what, f"{case.library} is not installed")
        return
    settings = [*(case.problem or ("problem=gymnasium", f"problem.id={case.id}")), f"problem.max_steps={case.steps}"]
    settings += [f"controller.n_episodes={case.episodes}"]
    answer = f"(given.array, {case.action})[1]"
    speeds = in_turns(folder, "act", answer, settings, partial(bare_rate, case), case.rounds)
    yield speeds.figure(what, "One bare process", case.least)


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    (games := folder / "games").mkdir()
    shutil.copy(ROOT / "benchmarks/frames_env.py", games)
    os.environ["PYTHONPATH"] = str(games)
    sys.path.append(str(games))
    for case in CASES:
        tiny = case._replace(steps=5, episodes=2, bare_episodes=1, rounds=1)
        yield from spared(case.what, figures(folder, sized(case, tiny)))
