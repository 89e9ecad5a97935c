"""ARC-AGI-3 as a Playfield problem."""

from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from PIL.Image import Image
from pydantic import Field, PositiveInt

from harness import Extra, Files, InputError, Json, Listed, Problem, ProblemSettings, Source, python_files, unknown_name
from problems.arc_agi import official, picture, rhae
from problems.arc_agi.catalogue import EMBEDDED, METADATA, GameFile, list_games, read_game
from problems.arc_agi.engine import Program
from problems.arc_agi.game import CLICK_FORM, GAME_OVER, PLAYING, SIDE, WIN, WIN_REWARD, ArcGame
from problems.arc_agi.helper import ACTION6, ACTION7, RESET
from problems.arc_agi.panels import PANELS
from problems.arc_agi.picture import PALETTE


class ArcAgiSettings(ProblemSettings):
    max_steps: PositiveInt = 2500
    """The length of an episode, all levels and resets included."""
    max_frames: Annotated[int, Field(ge=1, le=64)] = 1
    """How many of the last grids of an action's animation an observation holds."""


class ArcAgi(Problem[ArcAgiSettings]):
    """ARC-AGI-3, offline. Tasks: a games folder's short ids, such as ls20; pf01 and pf02 (Playfield's own)."""

    settings_class = ArcAgiSettings
    extra = Extra("arc", ("arcengine",), python=(3, 12))
    hidden_packages = ("arc_agi", "arcengine")
    panels = PANELS
    reset_actions = (RESET,)
    data_sets = (official.DATA_SET,)

    def __init__(self, settings: ArcAgiSettings, task: str) -> None:
        super().__init__(settings, task)
        self.max_steps = settings.max_steps

    @classmethod
    def resolve(cls, settings: ArcAgiSettings) -> ArcAgiSettings:
        data, embedded, fetched = settings.data, list_games(EMBEDDED), official.DATA_SET.folder
        only_embedded = settings.tasks and set(settings.tasks) <= set(embedded)
        if data is None and not only_embedded and fetched.is_dir():
            data = str(fetched)
        games = embedded if data is None else list_games(Path(data))
        if not games:
            cause = "holds no game" if Path(data or "").is_dir() else "is not a folder"
            raise InputError(f"problem.data: {data} {cause}. Give the folder that holds <id>/<version>/{METADATA}.")
        offered = embedded | games
        for task in settings.tasks or games:
            if task not in offered:
                fetch = "" if data else " For the public games, run `playfield data fetch arc_agi`."
                raise InputError(unknown_name("task", task, offered) + fetch)
            Program(read_game(offered[task])).start()  # A game that can't start is refused before any other is played.
        return settings.model_copy(update={"data": data, "tasks": settings.tasks or list(games)})

    @cached_property
    def _file(self) -> GameFile:
        """In a replay the task's name is untrusted, so it picks among the games found and is never part of a path."""
        data = self.settings.data
        for root in (Path(data), EMBEDDED) if data else (EMBEDDED, official.DATA_SET.folder):
            if folder := list_games(root).get(self.task):
                return read_game(folder)
        raise InputError(
            f"the game {self.task!r} is not in {data or 'the fetched games'}. Run `playfield data fetch arc_agi`, "
            "or name a games folder that you trust (problem.data; for verify, --data)."
        )

    @cached_property
    def _program(self) -> Program:
        return Program(self._file)

    def engine_versions(self) -> dict[str, str]:
        file = self._file
        try:
            engine = version("arcengine")
        except PackageNotFoundError as error:
            raise InputError("arcengine is not installed. Install the extra `arc`, on Python 3.12 or later.") from error
        baselines = str(file.baselines) + (" (shortest solutions)" if file.metadata.baselines_are_shortest else "")
        return {
            "arcengine": engine,
            "game": file.metadata.game_id,
            "game_class": file.metadata.game_class,
            "game_sha256": file.sha256,
            "baseline_actions": baselines,
        }

    def source(self) -> Source:
        return Listed([{"game": self.task}])

    def new_game(self, start: Json, noise_seed: int) -> ArcGame:
        if start != {"game": self.task}:
            raise ValueError(f"{start!r} is not the start of the game {self.task}")
        return ArcGame(self._program, self.settings.max_frames)

    def identity(self, start: Json) -> bytes:
        return str(start["game"]).encode()

    def optimal_steps(self, start: Json) -> int | None:
        return (sum(self._file.baselines) or None) if self._file.metadata.baselines_are_shortest else None

    def charged_metrics(self, metrics: Mapping[str, float], explored: Mapping[str, float]) -> dict[str, float]:
        baselines = self._file.baselines
        return {rhae.CHARGED: rhae.charged(baselines, metrics, explored)} if baselines else {}

    def describe_interface(self) -> str:
        most = self.settings.max_frames
        grids = "one grid" if most == 1 else f"up to {most} grids, the end of the last action's animation"
        return (
            f"`obs.frame` is a list of {grids}. The current one is `frame[-1][row][column]`: {SIDE} by {SIDE} "
            f"integers from 0 to {len(PALETTE) - 1}. `obs.info` has `state` (`{PLAYING}`, `{WIN}` or `{GAME_OVER}`), "
            "`levels_completed`, `win_levels`, `milestones` (the last step's events) and `available_actions` "
            "(the numbers of this game's actions).\n\n"
            f"An action is one of those numbers, or {RESET} (RESET), which is always allowed. Action {ACTION6} is a "
            f"click, and is written `{CLICK_FORM}`, each from 0 to {SIDE - 1}. `obs.available_actions` lists actions "
            "as they are played, with one example that stands for all clicks. `framework/arc_agi_helper.py` has "
            f"`RESET`, `ACTION1` to `ACTION{ACTION7}` and `complex_action(x, y)`."
        )

    def describe_rules(self) -> str:
        return (
            "This is an ARC-AGI-3 game: a series of levels whose goal and mechanics you must discover by playing. "
            "It starts the same way every time, and is solved when its last level is completed.\n\n"
            f"- Actions 1 to 4 are usually up, down, left and right. Actions 5 and {ACTION7} depend on the game.\n"
            "- RESET restarts the level. If the level has had no action since it began or was reset, RESET restarts "
            "the whole game.\n"
            f"- `{GAME_OVER}` does not end the episode: RESET goes on from it. Until then, other actions change "
            "nothing and cost a step.\n"
            f"- Reward: {WIN_REWARD:g} for the win, and otherwise 0.\n"
            f"- Score (RHAE): a completed level earns min({rhae.LEVEL_CAP}, 100 * (baseline / actions)^2), where the "
            "baseline is a reference count of actions, and resets are actions. Levels are averaged with their numbers "
            "as weights, up to 100 times the completed share of the weight.\n"
            f"- `{rhae.UNCHARGED}` counts the scored play alone. `{rhae.CHARGED}` also counts every action of your "
            "exploration and submissions, each against the level that it was taken on."
        )

    def helper_files(self) -> Files:
        return {"arc_agi_helper.py": (files(__package__) / "helper.py").read_text()}

    def example_controller(self) -> Files:
        return {"solution.py": (files(__package__) / "example.py").read_text()}

    def example_world_model(self) -> Files:
        return python_files(Path(__file__).parent / "world") if self.task in list_games(EMBEDDED) else {}

    def draw(self, frame: Json) -> Image:
        return picture.draw(frame[-1])
