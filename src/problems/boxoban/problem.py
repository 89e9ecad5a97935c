"""Boxoban as a Playfield problem."""

import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from pydantic import PositiveInt

from harness import Files, Generated, InputError, LevelFiles, Problem, ProblemSettings, Source, unknown_name
from problems.boxoban import official, rules, symmetry
from problems.boxoban.generator import generate
from problems.boxoban.reader import read_levels
from problems.boxoban.rules import Level, Sokoban

GENERATED, FILE = "generated", "file"
_DIFFICULTY_BAND = 4


class BoxobanSettings(ProblemSettings):
    max_steps: PositiveInt = 120
    """The length of an episode. Large levels of your own need more."""


class Boxoban(Problem[BoxobanSettings]):
    """Sokoban. Tasks: generated; unfiltered, medium and hard (the official data); file (your own)."""

    settings_class = BoxobanSettings
    data_set = official.DATA_SET

    def __init__(self, settings: BoxobanSettings, task: str) -> None:
        super().__init__(settings, task)
        self.max_steps = settings.max_steps

    @classmethod
    def resolve(cls, settings: BoxobanSettings) -> BoxobanSettings:
        data, fetched = settings.data, official.DATA_SET.folder
        if data is None and settings.tasks != [GENERATED] and fetched.is_dir():
            data = str(fetched)
        if data is not None and not Path(data).exists():
            raise InputError(f"problem.data: {data} does not exist. Give the data set's folder, or one level file.")
        offered = [GENERATED] if data is None else [*official.TASKS, GENERATED] if Path(data).is_dir() else [FILE]
        for task in settings.tasks:
            if task in official.TASKS and task not in offered:
                raise InputError(
                    f"the task {task!r} needs the official levels. "
                    "Run `playfield data fetch boxoban`, or set problem.data to their folder."
                )
            if task not in offered:
                raise InputError(unknown_name("task", task, offered if data else [GENERATED, *official.TASKS]))
        return settings.model_copy(update={"data": data, "tasks": settings.tasks or offered[:1]})

    def source(self) -> Source:
        if self.task == GENERATED:
            return Generated(generate)
        data = Path(self.settings.data or "")
        return LevelFiles([data]) if self.task == FILE else official.official_splits(data, self.task)

    @classmethod
    def read_starts(cls, path: Path) -> Iterator[tuple[Level, str]]:
        return read_levels(path)

    def new_game(self, start: Level, noise_seed: int) -> Sokoban:
        return Sokoban(start)

    def identity(self, start: Level) -> bytes:
        return symmetry.identity(start)

    def family(self, start: Level) -> bytes:
        return symmetry.family(start)

    def difficulty(self, start: Level) -> str:
        """A band of the summed distance from each box to its nearest goal: a floor on the pushes."""
        cells, width = "".join(start), len(start[0])
        goals = [divmod(found.start(), width) for found in re.finditer("[.*+]", cells)]
        boxes = [divmod(found.start(), width) for found in re.finditer("[$]", cells)]
        distance = sum(min(abs(y - row) + abs(x - column) for row, column in goals) for y, x in boxes)
        low = distance - distance % _DIFFICULTY_BAND
        return f"distance {low}-{low + _DIFFICULTY_BAND - 1}"

    def describe_interface(self) -> str:
        return (
            f"`obs.frame` is a grid of integers from 0 to {len(rules.CELL_NAMES) - 1}, as a list of rows: "
            f"`frame[row][column]`. An action is an integer from 0 to {len(rules.MOVES) - 1}."
        )

    def describe_rules(self) -> str:
        cells = ", ".join(f"{code} {name}" for code, name in enumerate(rules.CELL_NAMES))
        characters = ", ".join(f"`{c}` {name}" for c, name in zip(rules.CHARACTERS, rules.CELL_NAMES, strict=True))
        actions = ", ".join(f"{action} {name}" for action, name in enumerate(rules.MOVES))
        return (
            "This is Sokoban. A level is solved when every box stands on a goal.\n\n"
            f"- Cells: {cells}. Row 0 is the top. In text: {characters}.\n"
            f"- Actions: {actions}.\n"
            "- Walking into a box pushes it one cell, if that cell is floor or a goal. Boxes are never pulled, "
            "so a push can make a level unsolvable, and nothing tells you so.\n"
            "- A blocked move is allowed. It changes nothing and costs a step.\n"
            f"- Reward: {rules.STEP_REWARD:+g} a step, {rules.BOX_REWARD:+g} for pushing a box onto a goal, "
            f"{-rules.BOX_REWARD:+g} for pushing one off, and {rules.SOLVE_REWARD:+g} for the solve."
        )

    def example_controller(self) -> Files:
        return {"solution.py": (files(__package__) / "example.py").read_text()}
