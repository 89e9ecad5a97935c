"""PPO's settings. Sizes and rates default to the published ones; where that method has a fault, to its remedy."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from harness import Settings

Share = Annotated[float, Field(ge=0, le=1)]


class PpoSettings(Settings):
    steps: NonNegativeInt = 100_000_000
    """Environment steps to train for, rounded down to whole rollouts. 0 exports the untrained network."""
    envs: PositiveInt = 1024
    """Episodes that are played side by side."""
    rollout: PositiveInt = 64
    """Steps of each between two updates."""
    epochs: PositiveInt = 4
    """Passes over a rollout."""
    minibatches: PositiveInt = 64
    """Optimiser steps in a pass."""
    learning_rate: PositiveFloat = 1e-4
    """Adam's."""
    anneal: bool = False
    """Whether the learning rate falls to zero in a straight line."""
    max_grad_norm: PositiveFloat = 1.0
    """The gradient's global norm is clipped to this."""
    discount: Share = 0.99
    """Gamma."""
    trace_decay: Share = 0.95
    """Lambda."""
    clip: PositiveFloat = 0.3
    """How far the ratio of probabilities may move from 1."""
    value_weight: NonNegativeFloat = 0.25
    """Of the value's squared error."""
    entropy_weight: NonNegativeFloat = 0.01
    """Of the policy's entropy."""
    starts: PositiveInt = 16384
    """Starts from `train` that are held on the device."""
    new_starts_every: PositiveInt | None = 15
    """Rollouts after which others are drawn; null for never."""
    episode_steps: PositiveInt | None = None
    """Cuts training episodes short; null for the problem's own limit."""
    token_radius: Annotated[int, Field(ge=0, le=5)] = 0
    """A cell's token also sees the cells within so many rows and columns, which learns sooner."""
    readout: Literal["token", "agent"] = "token"
    """What the heads read: token 0, or the agent's cell where the problem marks one, which learns sooner."""
    mask: bool = True
    """Whether training keeps to `available_actions`. Published: false."""
    shaping: Literal["discounted", "undiscounted", "none"] = "discounted"
    """How the problem's potential, if it has one, is added to rewards. Published: undiscounted."""
    time_limit: Literal["bootstrap", "drop"] = "bootstrap"
    """Whether an episode's last step is valued by where it led, or teaches nothing. Published: drop."""
    normalise: Literal["after_update", "before_update"] = "after_update"
    """When a rollout enters the inputs' statistics. Published: before_update."""
    std_floor: PositiveFloat = 0.1
    """The least that an input is divided by. Published: 1e-6."""
    shuffle: Literal["examples", "time"] = "examples"
    """With `time`, a minibatch is whole time steps of all episodes. Published: time."""
    reset_every: PositiveInt | None = None
    """Rollouts after which all episodes begin anew; null for never. Published: 15."""

    @property
    def steps_per_rollout(self) -> int:
        return self.envs * self.rollout

    @model_validator(mode="after")
    def _sizes_fit(self) -> "PpoSettings":
        name, size = ("rollout", self.rollout) if self.shuffle == "time" else ("envs * rollout", self.steps_per_rollout)
        if size % self.minibatches:
            raise ValueError(f"{name} ({size}) must be a multiple of minibatches ({self.minibatches})")
        if 0 < self.steps < self.steps_per_rollout:
            raise ValueError(f"steps ({self.steps}) must be at least envs * rollout ({self.steps_per_rollout})")
        return self
