"""Lights Out: each press flips a light and its neighbours, and all must go out."""

from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Annotated

from PIL import Image
from pydantic import Field

import harness
from harness import Json

CONF = Path(__file__).parent / "conf"
STEP_REWARD, SOLVE_REWARD = -0.1, 10.0

Grid = list[list[int]]


def pressed(grid: Grid, cell: int) -> Grid:
    row, column = divmod(cell, len(grid))
    return [[lit ^ (abs(y - row) + abs(x - column) <= 1) for x, lit in enumerate(line)] for y, line in enumerate(grid)]


class Board(harness.Game):
    def __init__(self, start: Grid) -> None:
        self._grid, self._cells = start, len(start) ** 2

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        return self._grid, list(range(self._cells)), {}  # A press makes a new grid, so this one stays as it is.

    def step(self, action: Json) -> tuple[float, bool, bool]:
        if type(action) is not int or not 0 <= action < self._cells:
            raise harness.InvalidAction(f"An action is an integer from 0 to {self._cells - 1}.")
        self._grid = pressed(self._grid, action)
        solved = not any(map(any, self._grid))
        return STEP_REWARD + SOLVE_REWARD * solved, solved, solved

    def text(self) -> str:
        return "\n".join("".join(".O"[lit] for lit in line) for line in self._grid)

    def picture(self) -> Image.Image:
        side = len(self._grid)
        lights = Image.frombytes("L", (side, side), bytes(40 + 200 * lit for line in self._grid for lit in line))
        return lights.resize((48 * side, 48 * side), Image.Resampling.NEAREST).convert("RGB")


class LightsOutSettings(harness.ProblemSettings):
    side: Annotated[int, Field(ge=3, le=8)] = 4
    """The board's width and height."""


class LightsOut(harness.Problem[LightsOutSettings]):
    """Switch all the lights off."""

    settings_class = LightsOutSettings

    def __init__(self, settings: LightsOutSettings, task: str) -> None:
        super().__init__(settings, task)
        self.max_steps = settings.side**2

    @classmethod
    def resolve(cls, settings: LightsOutSettings) -> LightsOutSettings:
        task = f"{settings.side}x{settings.side}"
        if settings.tasks not in ([], [task]):
            raise harness.InputError(f"lights_out has one task, {task}. Choose its size with problem.side.")
        return settings.model_copy(update={"tasks": [task]})

    def source(self) -> harness.Source:
        return harness.Generated(self._scramble)

    def _scramble(self, rng: Random, wanted: Callable[[bytes], bool]) -> Grid | None:
        """Presses undo themselves, so a board that was made by pressing can be solved."""
        grid = [[0] * self.settings.side] * self.settings.side
        for cell in range(self.max_steps):
            grid = pressed(grid, cell) if rng.random() < 0.5 else grid
        return grid if any(map(any, grid)) else None

    def new_game(self, start: Grid, noise_seed: int) -> Board:
        return Board(start)

    def identity(self, start: Grid) -> bytes:
        # Play can reach any board from any other, so there is no family: only starts are held out.
        forms = []
        for _ in range(4):
            start = [list(line) for line in zip(*start[::-1], strict=True)]
            forms += [start, start[::-1]]
        return repr(min(forms)).encode()

    def action_space(self) -> harness.Discrete:
        return harness.Discrete(self.max_steps)

    def batched(self) -> harness.BatchedRules:
        from lights_out.batched import BatchedLights  # Here, so that only trainers need JAX.

        return BatchedLights(self.settings.side)

    def describe_interface(self) -> str:
        return f"`obs.frame` is a list of rows of 0 and 1. An action is an integer from 0 to {self.max_steps - 1}."

    def describe_rules(self) -> str:
        return (
            f"Make every cell 0. The action `row * {self.settings.side} + column` flips that cell and the ones above, "
            f"below and beside it. Reward: {STEP_REWARD:+g} a step, {SOLVE_REWARD:+g} for the solve."
        )

    def example_controller(self) -> harness.Files:
        return {"solution.py": (Path(__file__).parent / "example.py").read_text()}
