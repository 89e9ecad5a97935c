"""The settings that the four learners share, and those of the three baselines."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from harness import Settings, TrainerSettings

Count = Annotated[int, Field(ge=1, le=1_000_000_000)]
CountOrZero = Annotated[int, Field(ge=0, le=1_000_000_000)]
Size = Annotated[int, Field(ge=1, le=65_536)]
Moves = Annotated[int, Field(ge=1, le=64)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class NetworkSettings(Settings):
    inputs: Literal["planes", "codes"] = "planes"
    """A plane for each kind of cell, or the frame's integers as they are."""
    channels: list[Size] = Field(default=[])
    """Of the trunk's 2 by 2 convolutions. With none, the dense layers read the cells."""
    dense: list[Size] = Field(default=[128, 128], min_length=1)
    """The widths of the hidden layers."""
    position_codes: Annotated[int, Field(ge=0, le=1024, multiple_of=4)] = 32
    """Sines and cosines that give the agent's cell, and as many for the goal's. 0 turns them off."""
    position_base: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 20.0
    """Their frequencies fall from 1 towards one over this."""


class ExplorationSettings(Settings):
    first: Share = 1.0
    """The chance of a random decision at the start."""
    last: Share = 0.1
    """The chance that it falls to."""
    share: Share = 0.1
    """The share of the steps over which it falls."""


class TargetSettings(Settings):
    rate: Rate = 0.05
    """How far a target network moves towards the one that learns."""
    every: Count = 16
    """Steps between two such moves."""


class ValidationSettings(Settings):
    every: Count = 20_000
    """Steps between validations. There is also one at the end."""
    greedy: bool = True
    """Whether it plays greedily, or samples."""
    keep_best: bool = True
    """Whether the controller has the weights that validated best (by success, then return), or the latest."""


class PlaySettings(Settings):
    """How the exported controller plays, unless `controller.options` says otherwise."""

    greedy: bool = True
    """If not, GPS samples each slot of its plan, and the others decide at random with the chance `epsilon`."""
    epsilon: Share = 0.05
    """See `greedy`."""
    stop_at_revisit: bool = False
    """Whether a plan is cut before a move into a cell that was visited. It needs the full view."""


class SequenceSettings(TrainerSettings):
    steps: CountOrZero = 100_000
    """The budget in moves, rounded down to whole calls of the compiled loop."""
    steps_per_call: Count = 4000
    """Moves in one call of the compiled loop, which gives one point of the curves."""
    envs: Size = 32
    """Games played side by side."""
    train_starts: Annotated[int, Field(ge=1, le=1_000_000)] = 2000
    """Distinct starts to train on."""
    valid_starts: Annotated[int, Field(ge=0, le=100_000)] = 200
    """Further starts of `train`, which are only validated on. With 0, there is no validation."""
    learning_starts: CountOrZero = 1000
    """Steps of random decisions before the first update."""
    update_every: Size = 16
    """Steps for each update. It must divide `envs`, or be a multiple of it."""
    batch_size: Size = 128
    """Entries of the replay in an update."""
    replay_size: Count = 50_000
    """Entries that a replay holds."""
    learning_rate: Positive = 1e-3
    """Adam's, for the networks that give values."""
    anneal: bool = True
    """Whether every learning rate falls in a straight line to 0 at the end."""
    l2: Weight = 0.0
    """This multiple of the weights is added to their gradient."""
    clip_gradient: Positive | None = None
    """If set, no entry of a gradient is larger."""
    loss: Literal["mse", "huber"] = "mse"
    """Of a value against its target."""
    discount: Share = 0.99
    """Gamma."""
    discounting: Literal["per_move", "per_plan"] = "per_move"
    """`per_plan` adds up a plan's rewards and discounts once, whatever its length, as the published GPS does."""
    least_value: Annotated[float, Field(lt=1, allow_inf_nan=False)] | None = None
    """If set, the value that a target builds on is clipped to between this and 1."""
    evaluate: Literal["online", "target"] = "online"
    """Which weights are validated and exported."""
    network: NetworkSettings = NetworkSettings()
    exploration: ExplorationSettings = ExplorationSettings()
    target: TargetSettings = TargetSettings()
    validation: ValidationSettings = ValidationSettings()
    play: PlaySettings = PlaySettings()

    @property
    def steps_per_round(self) -> int:
        """The loop plays this many steps, then makes the updates that are due for them."""
        return max(self.envs, self.update_every)

    @property
    def longest_plan(self) -> int:
        return 1

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.steps_per_round % min(self.envs, self.update_every):
            raise ValueError(f"one of envs ({self.envs}) and update_every ({self.update_every}) must divide the other")
        if 0 < self.steps < self.steps_per_round:
            raise ValueError(f"steps ({self.steps}) must be 0, or at least {self.steps_per_round}")
        if self.replay_size < (least := self.envs * (self.longest_plan + 1)):
            raise ValueError(f"replay_size ({self.replay_size}) must be at least {least}, for one step of every game")
        return self


class DqnSettings(SequenceSettings):
    double: bool = True
    """Whether the online network chooses the action that the target network values."""


class DarSettings(DqnSettings):
    repeats: Annotated[list[Moves], Field(min_length=1)] | Moves = Field(default=[1, 5, 10])
    """How often an action may be played: a list, or a maximum for every count up to it."""
    extra_move: bool = False
    """Whether each repeat plays one move more, as published."""
    learn_from: Literal["plans", "moves"] = "plans"
    """`moves` values a repeat by each of its single moves, as published."""

    @property
    def lengths(self) -> tuple[int, ...]:
        counts = range(1, self.repeats + 1) if isinstance(self.repeats, int) else self.repeats
        return tuple(count + self.extra_move for count in counts)

    @property
    def longest_plan(self) -> int:
        return max(self.lengths)


class TempoRlSettings(DqnSettings):
    max_repeat: Moves = 10
    """The most moves of one decision."""
    skip: Literal["shared", "separate", "input"] = "shared"
    """A second head on the first dense layer; a network of its own; or the length as an input of the one network."""
    action_features: Size = 10
    """The width of the linear layer through which the skip head gets the action."""
    action_encoding: Literal["one_hot", "index"] = "one_hot"
    """What that layer reads. `index` is as published."""

    @property
    def longest_plan(self) -> int:
        return self.max_repeat
