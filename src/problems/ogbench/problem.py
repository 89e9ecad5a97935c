"""OGBench's manipulation tasks as a Playfield problem."""

from collections.abc import Mapping
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from harness import Box, Extra, Files, Game, Generated, InputError, Problem, ProblemSettings, Source, unknown_name

from . import play_files, tasks
from .tasks import ACTION_SIZE, TASKS, Start

DEFAULT_TASK = "cube_double"
COLLECTED_EPISODES = 100


class OGBenchSettings(ProblemSettings):
    """The settings of `problem=ogbench`."""

    training_only: ClassVar[tuple[str, ...]] = ("data", "play_source", "play_episodes")

    max_steps: PositiveInt | None = None
    """An episode ends after this many steps. With null, the benchmark's own limit holds, from 200 to 1,000."""
    play_episodes: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """A trainer gets this many episodes of play data. With null it gets all of a file's, or 100 collected ones."""
    play_source: Literal["auto", "file", "collected"] = "auto"
    """This chooses where play data comes from.

    `file` reads `problem.data` or the fetched data set, and `collected` runs the package's oracles. `auto` collects
    only if no task has a file.
    """


class OGBench(Problem[OGBenchSettings]):
    """A robot arm in MuJoCo. Tasks: cube_single, cube_double, cube_triple, puzzle_3x3, scene."""

    settings_class = OGBenchSettings
    extra = Extra("ogbench", ("ogbench", "mujoco", "dm_control", "gymnasium"))
    hidden_packages = ("ogbench",)
    data_sets = tuple(play_files.DATA_SETS.values())
    higher_is_better: ClassVar = {"share_in_place": True}

    def __init__(self, settings: OGBenchSettings, task: str) -> None:
        super().__init__(settings, task)
        self._task = TASKS[task]
        self.max_steps = settings.max_steps or self._task.max_steps

    @classmethod
    def resolve(cls, settings: OGBenchSettings) -> OGBenchSettings:
        names = settings.tasks or [DEFAULT_TASK]
        is_collected = settings.play_source == "collected"
        if is_collected and settings.data is not None:
            raise InputError("problem.play_source=collected would ignore problem.data. Set it to file.")
        for name in names:
            if name not in TASKS:
                raise InputError(unknown_name("task", name, TASKS))
            if settings.data is not None:
                play_files.check_shapes(play_files.locate(Path(settings.data), TASKS[name]), TASKS[name])
        data, source = settings.data, settings.play_source
        fetched = [folder for name in names if (folder := play_files.DATA_SETS[name].folder).is_dir()]
        # Several tasks have no one folder to record.
        if data is None and not is_collected and len(names) == 1 and fetched:
            data = str(fetched[0])
        # Recorded, so that a later `data fetch` does not change what a resumed run learns from.
        if data is None and source == "auto":
            source = "file" if fetched else "collected"
        return settings.model_copy(update={"tasks": names, "data": data, "play_source": source})

    def source(self) -> Source:
        return Generated(tasks.StartGenerator().draw)

    def new_game(self, start: Start, noise_seed: int) -> Game:
        from .game import ManipulationGame

        return ManipulationGame(self._task, start)

    def identity(self, start: Start) -> bytes:
        return b"%d %d" % (start["goal"], start["seed"])

    def family(self, start: Start) -> bytes:
        return tasks.family(start["seed"])

    def difficulty(self, start: Start) -> str:
        return f"goal {start['goal']}"

    def action_space(self) -> Box:
        return Box([-1.0] * ACTION_SIZE, [1.0] * ACTION_SIZE)

    def describe_interface(self) -> str:
        return tasks.describe_interface(self._task)

    def describe_rules(self) -> str:
        return tasks.describe_rules(self._task)

    def example_controller(self) -> Files:
        return {"solution.py": (files(__package__) / "example.py").read_text()}

    def engine_versions(self) -> dict[str, str]:
        from .game import arithmetic_fingerprint

        versions = {name: metadata.version(name) for name in ("ogbench", "mujoco")}
        return versions | {"arithmetic": arithmetic_fingerprint(self._task)}

    def goal_features(self) -> list[int]:
        return self._task.goal_features

    def play_data(self) -> Mapping[str, NDArray[Any]]:
        """Return the play data of `problem.data`, or else the fetched data set, or else the package's oracles."""
        task, episodes = self._task, self.settings.play_episodes
        fetched = play_files.DATA_SETS[task.name].folder
        if self.settings.play_source != "collected" and (self.settings.data is not None or fetched.is_dir()):
            path = play_files.locate(Path(self.settings.data or fetched), task)
            play = play_files.read(path, task)
            return play if episodes is None else play_files.first_episodes(play, episodes, path)
        if self.settings.play_source == "file":
            raise InputError(
                f"there is no play data for {task.name}. Run `playfield data fetch ogbench_{task.name}`, "
                "or set problem.data."
            )

        from . import collection

        made_by = "-".join([str(collection.VERSION), metadata.version("ogbench"), metadata.version("mujoco")])
        folder = fetched.with_name("ogbench-collected") / task.name / made_by
        return collection.collect(task, episodes or COLLECTED_EPISODES, folder)
