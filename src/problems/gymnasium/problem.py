"""A Gymnasium environment as a Playfield problem."""

import inspect
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.metadata import packages_distributions, version
from importlib.resources import files
from random import Random
from typing import Any

from pydantic import FiniteFloat, PositiveInt

from harness import Box, Discrete, Extra, Files, Game, Generated, InputError, Json, Problem, ProblemSettings, Source

_DEFAULT_STEPS = 1000


class GymnasiumSettings(ProblemSettings):
    id: str = "CartPole-v1"
    """The environment's registered id; `module:Id-v0` imports the module first."""
    kwargs: dict[str, Any] = {}  # noqa: RUF012
    """Passed to `gymnasium.make`. Add one with `+problem.kwargs.name=value`."""
    solved_return: FiniteFloat | None = None
    """The return that counts as solved; null for the environment's own success flag or threshold."""
    max_steps: PositiveInt | None = None
    """The length of an episode; null for the environment's own, or 1,000 if it has none."""


def _task_of(env_id: str) -> str:
    return re.sub(r"[^\w.-]", "_", env_id.rpartition(":")[2])


class Gymnasium(Problem[GymnasiumSettings]):
    """Any Gymnasium environment, named by problem.id."""

    settings_class = GymnasiumSettings
    extra = Extra("gymnasium", ["gymnasium"])

    def __init__(self, settings: GymnasiumSettings, task: str) -> None:
        from problems.gymnasium.game import make

        super().__init__(settings, task)
        self._kwargs = dict(settings.kwargs)
        with closing(make(settings.id, self._kwargs)) as env:
            self._env_class, self._spaces = type(env.unwrapped), (env.observation_space, env.action_space)
            self.max_steps = settings.max_steps or env.spec.max_episode_steps or _DEFAULT_STEPS
            self._threshold = env.spec.reward_threshold
        self._kwargs["max_episode_steps"] = self.max_steps

    @classmethod
    def resolve(cls, settings: GymnasiumSettings) -> GymnasiumSettings:
        from problems.gymnasium.game import try_out

        if settings.data:
            raise InputError("the problem gymnasium reads no data. Leave problem.data out, or use problem.kwargs.")
        if len(settings.tasks) > 1:
            raise InputError("the problem gymnasium has one task a run. Sweep with: -m problem.id=A-v0,B-v0")
        if settings.tasks and settings.tasks != [_task_of(settings.id)]:
            settings = settings.model_copy(update={"id": settings.tasks[0]})
        try_out(settings.id, settings.kwargs)
        return settings.model_copy(update={"tasks": [_task_of(settings.id)]})

    @classmethod
    def packages_to_hide(cls, settings: GymnasiumSettings) -> Sequence[str]:
        return cls(settings, "")._packages()

    def _packages(self) -> list[str]:
        return [self._env_class.__module__.partition(".")[0]]

    def engine_versions(self) -> dict[str, str]:
        installed = packages_distributions()
        names = {"gymnasium", *(name for package in self._packages() for name in installed.get(package, ()))}
        return {name: version(name) for name in sorted(names)}

    def source(self) -> Source:
        from problems.gymnasium.game import look_of, make

        def draw(rng: Random, wanted: Callable[[bytes], bool]) -> Json:
            seed = int(rng.random() * 2**31)
            with lock:
                return {"seed": seed, "look": look_of(env.reset(seed=seed)[0])}

        env, lock = make(self.settings.id, self._kwargs), threading.Lock()
        return Generated(draw)

    def new_game(self, start: Json, noise_seed: int) -> Game:
        from problems.gymnasium.game import GymnasiumGame

        return GymnasiumGame(self.settings.id, self._kwargs, start, self.settings.solved_return)

    def identity(self, start: Json) -> bytes:
        return str(start["look"]).encode()

    def action_space(self) -> Discrete | Box | None:
        from gymnasium import spaces

        space = self._spaces[1]
        if isinstance(space, spaces.Discrete):
            return Discrete(int(space.n), int(space.start))
        if isinstance(space, spaces.Box) and space.dtype.kind == "f":
            return Box(space.low.tolist(), space.high.tolist())
        return None

    def describe_interface(self) -> str:
        return (
            f"`obs.frame` is a value of the Gymnasium space `{self._spaces[0]}`, with arrays as nested lists. "
            f"An action is a value of `{self._spaces[1]}`; floats are clipped to their bounds. "
            "`obs.available_actions` lists all actions where there are few, and else gives examples."
        )

    def describe_rules(self) -> str:
        if self.settings.solved_return is not None:
            solved = f"its return is at least {self.settings.solved_return:g}"
        elif self._threshold is not None:
            solved = (
                f"the environment reports success or, if it reports none, the return is at least {self._threshold:g}"
            )
        else:
            solved = "the environment reports success or, if it reports none, ends it with a positive reward"
        documented = inspect.cleandoc(self._env_class.__doc__ or "It has no documentation.")
        return f"This is `{self.settings.id}`. An episode is solved if, at its end, {solved}.\n\n{documented}"

    def example_controller(self) -> Files:
        """There is none for environments at large, but the default one has its own."""
        is_cart_pole = self.settings.id.startswith("CartPole-")
        return {"solution.py": (files(__package__) / "example.py").read_text()} if is_cart_pole else {}
