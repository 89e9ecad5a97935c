"""GCIQL's settings. The defaults are the published ones."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from harness import Box, InputError, Problem, Settings

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class GciqlSettings(Settings):
    tokenizer: Literal["auto", "scalar", "paired"] = "auto"
    """A token for each number of the state and of the goal, or for each pair. `auto` pairs on puzzles only."""
    updates: PositiveInt = 1_000_000
    """Gradient steps."""
    batch_size: PositiveInt = 1024
    """Transitions in each."""
    learning_rate: Positive = 3e-4
    """Adam's, for all networks."""
    max_grad_norm: Positive = 1.0
    """The clip of the gradient's norm, over all networks."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """Also sets how far off later goals are: 1 / (1 - discount) steps on average."""
    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """Of the value's regression on the critics."""
    alpha: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1.0
    """The weight of behaviour cloning in the actor's loss."""
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.005
    """How fast the target critics follow."""
    hidden: list[PositiveInt] = Field(default=[512, 512, 512], min_length=1)
    """The layers of the value and of each critic."""
    goal_current: Share = 0.2
    """The share of value goals that are the state itself."""
    goal_later: Share = 0.5
    """The share that are a later state of the episode. The rest are random states."""
    standardise: bool = False
    """Scale each number of an observation by the data's mean and deviation."""
    updates_per_call: PositiveInt = 100
    """Gradient steps between two chances to report, save or stop. It changes no result."""

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.goal_current + self.goal_later > 1 + 1e-9:
            raise ValueError("goal_current and goal_later add up to more than 1")
        return self


def check_gciql(settings: GciqlSettings, problem: Problem[Any]) -> None:
    name = problem.settings.name
    if type(problem).play_data is Problem.play_data:
        raise InputError(f"GCIQL learns from recorded play, and {name} has none. Use problem=ogbench.")
    space = problem.action_space()
    if not isinstance(space, Box) or set(space.low) != {-1} or set(space.high) != {1}:
        raise InputError(
            f"GCIQL's actions are lists of numbers from -1 to 1, and {name}'s are not. Use problem=ogbench."
        )
