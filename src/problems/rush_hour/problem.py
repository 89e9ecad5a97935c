"""Rush Hour as a Playfield problem. The modules that need numba or JAX are imported where they are used."""

from collections.abc import Iterable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from harness import BatchedRules, Discrete, Files, Finder, Generated, InputError, Json, LevelFiles, Problem, Source
from problems.rush_hour import board, official, picture, rules
from problems.rush_hour.board import Puzzle
from problems.rush_hour.finding import find_puzzles
from problems.rush_hour.reader import read_puzzles
from problems.rush_hour.settings import FILE, GENERATED, LARGE, RushHourSettings, resolved

SPARE_STEPS = 2
"""What a large puzzle allows beyond its shortest solution."""

_STEPS_BAND = 4


class RushHour(Problem[RushHourSettings]):
    """Rush Hour. Tasks: generated; easy_test, easy_valid, easy_train (the database); file; large (8x8)."""

    settings_class = RushHourSettings
    data_sets = (official.DATA_SET,)
    has_hard_suite = True

    def __init__(self, settings: RushHourSettings, task: str) -> None:
        super().__init__(settings, task)
        self.max_steps = settings.max_steps
        self._side = board.LARGE_SIDE if task == LARGE else board.SIDE

    @classmethod
    def resolve(cls, settings: RushHourSettings) -> RushHourSettings:
        return resolved(settings)

    def source(self) -> Source:
        settings = self.settings
        if self.task == GENERATED:
            from problems.rush_hour.generator import generate

            fewest, most = settings.min_moves, settings.max_moves
            return Generated(partial(generate, fewest=fewest, most=most, equal_shares=settings.equal_shares))
        if self.task == LARGE:
            from problems.rush_hour import large

            return Generated(large.generate)
        data = Path(settings.data or "")
        if self.task == FILE:
            return LevelFiles([data], self._within_range, official.moves_of)
        return official.published_split(data, self.task, settings.published_order)

    def _within_range(self, moves: NDArray[np.int64]) -> NDArray[np.intp]:
        data, fewest, most = self.settings.data, self.settings.min_moves, self.settings.max_moves
        if not len(moves):
            raise InputError(
                f"{data} has no Rush Hour puzzle. Write each as 36 cells on a line, or as six lines of six."
            )
        if not len(rows := np.flatnonzero((fewest <= moves) & (moves <= most))):
            raise InputError(
                f"{data} has no puzzle of {fewest} to {most} moves: they take {moves.min()} to {moves.max()}. "
                "Set problem.min_moves and problem.max_moves."
            )
        return rows

    @classmethod
    def read_starts(cls, path: Path) -> Iterator[tuple[Puzzle, str]]:
        return read_puzzles(path)

    def new_game(self, start: Puzzle, noise_seed: int) -> rules.Traffic:
        return rules.Traffic(start, self.settings.shaping)

    def identity(self, start: Puzzle) -> bytes:
        return board.relettered(start["board"]).encode()

    def family(self, start: Puzzle) -> bytes:
        return board.family(start["board"])

    def finder(self, starts: Iterable[Puzzle]) -> Finder:
        return partial(find_puzzles, self._side)

    def difficulty(self, start: Puzzle) -> str:
        if "moves" in start:
            return f"moves {start['moves']}"
        low = len(start["solution"]) // _STEPS_BAND * _STEPS_BAND
        return f"steps {low}-{low + _STEPS_BAND - 1}"

    def steps_allowed(self, start: Puzzle) -> int:
        return min(len(start["solution"]) + SPARE_STEPS, self.max_steps) if "solution" in start else self.max_steps

    def solve(self, start: Puzzle) -> list[int] | None:
        if "solution" in start:
            return start["solution"].copy()
        from problems.rush_hour.solver import Layout

        return Layout.of(start["board"]).fewest_steps()

    def batched(self) -> BatchedRules:
        from problems.rush_hour.batched import BatchedTraffic

        return BatchedTraffic(self._side, self.settings.shaping)

    def action_space(self) -> Discrete:
        return Discrete(2 * self._side * self._side)

    def describe_interface(self) -> str:
        side = self._side
        return (
            f"`obs.frame` is a grid of {side} by {side} small integers, as a list of rows: `frame[row][column]`. "
            f"An action is an integer from 0 to {2 * side * side - 1}. `obs.available_actions` lists those that "
            "have an effect now. The others are allowed, and cost a step."
        )

    def describe_rules(self) -> str:
        side = self._side
        lines = [
            f"This is Rush Hour. A puzzle is solved when the red car covers row {board.exit_row(side)}, "
            f"column {side - 1}. Rows and columns count from 0, at the top left.\n",
            f"- Cells: {board.EMPTY_CODE} empty, {board.WALL_CODE} wall, {board.RED_CODE} the red car, and a higher "
            "number for each other piece, which it keeps throughout the episode. "
            f"In text: `{board.EMPTY}` empty, `{board.WALL}` wall, `{board.RED}` the red car, other capitals the rest.",
            "- A piece is 2 or 3 cells in a line, and slides along that line only, into empty cells. Walls never move.",
            f"- The action `2 * ({side} * row + column) + way` slides the piece on that cell by one cell: "
            "up or left if `way` is 0, down or right if it is 1. Any of a piece's cells selects it.",
            "- An action on an empty cell, a wall or a blocked piece changes nothing and costs a step.",
            f"- Reward: {rules.STEP_REWARD:+g} a step, and {rules.SOLVE_REWARD:+g} for the solve.",
        ]
        if self.settings.shaping:
            lines.append(
                "- A step also earns the fall in this count: the cells between the red car and the right edge, "
                "plus those of them that are not empty."
            )
        if self.task == LARGE:
            lines.append(f"- An episode allows {SPARE_STEPS} steps more than its shortest solution has.")
        return "\n".join(lines)

    def draw(self, frame: Json) -> Image | None:
        cells = "".join(board.CHARACTERS[code] for row in frame for code in row)
        return picture.draw(cells) if len(cells) == self._side**2 else None

    def example_controller(self) -> Files:
        return {"solution.py": (files(__package__) / "example.py").read_text()}
