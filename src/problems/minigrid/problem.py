"""MiniGrid as a Playfield problem. The modules that need the extra are imported where they are used."""

from difflib import get_close_matches
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

from PIL.Image import Image

from harness import (
    Discrete,
    Extra,
    Files,
    Game,
    InputError,
    Json,
    Problem,
    ProblemSettings,
    Settings,
    Source,
    python_files,
    unknown_name,
)
from problems.minigrid import starts
from problems.minigrid.starts import Start

DEFAULT = "MiniGrid-DoorKey-8x8-v0"

_DIFFICULTY_BAND = 10


class Options(Settings):
    fully_obs: bool = True
    """The whole map, or the agent's own view."""


class MiniGridSettings(ProblemSettings):
    kwargs: Options = Options()
    """`problem.kwargs.fully_obs=false` gives the agent's own view instead of the whole map."""


class MiniGrid(Problem[MiniGridSettings]):
    """MiniGrid and BabyAI. A task is a Gymnasium id, such as MiniGrid-DoorKey-8x8-v0."""

    settings_class = MiniGridSettings
    extra = Extra("minigrid", ["minigrid", "gymnasium"])
    hidden_packages = ("minigrid",)

    @classmethod
    def resolve(cls, settings: MiniGridSettings) -> MiniGridSettings:
        from problems.minigrid import library

        if settings.data is not None:
            raise InputError("minigrid makes its own levels, and reads none from problem.data. Remove that setting.")
        tasks, known = settings.tasks or [DEFAULT], library.task_ids()
        for task in tasks:
            if task not in known:
                # There are too many to name them all in one line.
                nearest = get_close_matches(task, known, n=5, cutoff=0)
                raise InputError(
                    f"{unknown_name('task', task, nearest)} Any other id that minigrid registers works too."
                )
            try:
                starts.try_seed(library.make(task), 0)
            except (library.MissingDependency, ImportError) as error:
                raise InputError(f"the task {task!r} cannot be made: {error}") from None
        return settings.model_copy(update={"tasks": tasks})

    @cached_property
    def _env(self) -> Any:
        """Never reset: it tells what the task is like, and is copied for each draw."""
        from problems.minigrid import library

        if self.task not in library.task_ids():
            raise InputError(f"this version of minigrid has no task {self.task!r}. Install the one that the run names.")
        return library.make(self.task)

    @cached_property
    def max_steps(self) -> int:  # type: ignore[override]
        from problems.minigrid import library

        return library.longest_episode(self._env)

    def source(self) -> Source:
        return starts.source_of(self._env)

    def new_game(self, start: Start, noise_seed: int) -> Game:
        from problems.minigrid.game import MiniGridGame

        return MiniGridGame(self.task, start, noise_seed, self.settings.kwargs.fully_obs)

    def identity(self, start: Start) -> bytes:
        return starts.identity(start)

    def steps_allowed(self, start: Start) -> int:
        return start["max_steps"]

    def solve(self, start: Start) -> list[int] | None:
        from problems.minigrid import library, solver

        return solver.shortest_solution(start) if library.has_plain_rules(self._env) else None

    def difficulty(self, start: Start) -> str | None:
        if (steps := self.optimal_steps(start)) is None:
            return None
        low = steps - steps % _DIFFICULTY_BAND
        return f"{low}-{low + _DIFFICULTY_BAND - 1} steps"

    def action_space(self) -> Discrete:
        return Discrete(int(self._env.action_space.n))

    def describe_interface(self) -> str:
        from problems.minigrid import description

        return description.interface(self._env, self.settings.kwargs.fully_obs)

    def describe_rules(self) -> str:
        from problems.minigrid import description

        return description.rules(self.task, self._env, self.settings.kwargs.fully_obs)

    def helper_files(self) -> Files:
        from problems.minigrid import description

        # The names of the codes would give the rules away.
        return {} if self.settings.info_mode == "minimal" else {"minigrid_helper.py": description.helper()}

    def example_controller(self) -> Files:
        return {"solution.py": (files(__package__) / "example.py").read_text()}

    def example_world_model(self) -> Files:
        return python_files(Path(__file__).parent / "world") if "-DoorKey-" in self.task else {}

    def draw(self, frame: Json) -> Image:
        from problems.minigrid import library

        return library.draw(frame["image"])

    def engine_versions(self) -> dict[str, str]:
        from problems.minigrid import library

        return library.versions()
