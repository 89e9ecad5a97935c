"""The settings of a maze."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from harness import ProblemSettings

Probability = Annotated[float, Field(ge=0, le=1)]


class MazeSettings(ProblemSettings):
    start_level: PositiveInt = 1
    """The least length of a start's shortest path."""
    max_level: PositiveInt = 14
    """The greatest length of a start's shortest path."""
    max_steps: PositiveInt = 75
    """The length of an episode."""
    view: Literal["FULL", "LOCAL_VIEW"] = "FULL"
    """The whole map, or a window with the agent at its centre."""
    view_radius: Annotated[int, Field(ge=1, le=64)] = 3
    """How many cells the window reaches each way."""
    reward: Literal["level", "cells", "cells_blocked", "sparse", "blocked"] = "level"
    """What a step costs: 1/max_level, 1/cells, that but tripled when blocked, a share of the prize, or 1 if blocked."""
    sticky_prob: Probability = 0.0
    """The chance that the previous request is played instead."""
    random_prob: Probability = 0.0
    """The chance that a random action is played instead."""
    slippery: bool = False
    """Whether a move may go to either side instead."""
    slippery_prob: Probability = 1 / 3
    """The chance that a slippery move goes as asked."""

    @property
    def levels(self) -> range:
        return range(self.start_level, self.max_level + 1)

    @property
    def is_noisy(self) -> bool:
        return bool(self.sticky_prob or self.random_prob or (self.slippery and self.slippery_prob < 1))
