"""The settings of `agent=looped_actor`. This module imports without JAX."""

import os
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from harness import Settings, TrainerSettings

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
ActorKind = Literal["looped", "mlp"]


class NetworkSettings(Settings):
    """The core and its size. The defaults are the published ones, and `heads`, `blocks` and `hidden` are its own."""

    core: Literal["transformer", "conv"] = "transformer"
    """The core: the published transformer, or a residual block of two convolutions, which is far cheaper on a grid."""
    equivariant: bool = True
    """Whether the convolutional core's weights are tied under rotation and reflection, where the rules allow that."""
    width: PositiveInt = 128
    """The number of channels of a token (`d_model`)."""
    heads: PositiveInt = 4
    """The number of attention heads."""
    blocks: PositiveInt = 2
    """The number of transformer blocks in one core."""
    hidden: PositiveInt | None = None
    """The hidden size of a block's MLP. With null it is 8/3 of the width, rounded up to a multiple of 256."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """The type of the core's matrix products. Weights, the latent and the halting test stay float32."""

    @property
    def is_tied(self) -> bool:
        return self.core == "conv" and self.equivariant

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.core == "transformer" and self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


class HaltingSettings(Settings):
    """When the looped arm stops calling its core."""

    cap: PositiveInt = 16
    """The most calls of the core in one decision (the maximum depth). `iso_flops` has this many cores."""
    threshold: NonNegativeFloat = 1e-3
    """An example halts when its policy's KL divergence from the previous call's is below this. With 0, none does."""
    value_threshold: PositiveFloat | None = None
    """If this is set, an example halts only if its value also changed by less than this (PPO only)."""
    latent_threshold: PositiveFloat | None = None
    """If this is set, an example halts only if its latent also changed by less than this share of its norm."""
    compact: bool = True
    """Whether halted examples are left out of later calls. `false` gives the same results more slowly."""
    chunk: PositiveInt | None = None
    """The number of examples that go through the core together. With null it is chosen for the device."""


class PlaySettings(Settings):
    """How the exported controller plays, unless `controller.options` says otherwise."""

    greedy: bool = True
    """Whether the controller takes the likeliest action. If not, it samples one."""
    mask: bool | None = None
    """Whether the controller masks actions, as `ppo.mask` does. With null it plays as it was trained (grids only)."""
    avoid_cycles: bool = False
    """Whether, in a frame that it has seen before, it chooses among the actions tried there least (grids only)."""
    search: NonNegativeInt = 0
    """The most nodes that Levin tree search expands at the start of an episode. With 0 there is none (grids only)."""

    def for_controller(self, *, trained_with_mask: bool) -> dict[str, bool | int]:
        """Return the default options of the exported controller."""
        return self.model_dump() | {"mask": trained_with_mask if self.mask is None else self.mask}


class PpoSettings(Settings):
    """PPO. Sizes and rates default to the published ones. Where that method has a fault, the default mends it."""

    steps: NonNegativeInt = 100_000_000
    """The environment steps to train for (`total_timesteps`), in whole rollouts. 0 exports the untrained network."""
    envs: PositiveInt = 1024
    """The number of parallel environments (`num_envs`)."""
    rollout: PositiveInt = 64
    """The steps per environment in a rollout (`num_steps`)."""
    epochs: PositiveInt = 4
    """The number of passes over each rollout (`update_epochs`)."""
    minibatches: PositiveInt = 64
    """The number of gradient steps in each pass (`num_minibatches`)."""
    learning_rate: PositiveFloat = 1e-4
    """Adam's learning rate."""
    anneal: bool = False
    """Whether the learning rate falls linearly to zero (`anneal_lr`)."""
    max_grad_norm: PositiveFloat = 1.0
    """The gradient's global norm is clipped to this."""
    discount: Share = 0.99
    """The discount factor (gamma)."""
    trace_decay: Share = 0.95
    """The lambda of generalised advantage estimation (`gae_lambda`)."""
    clip: PositiveFloat = 0.3
    """The probability ratio is clipped to within this of 1 (epsilon, or `clip_coef`)."""
    value_weight: NonNegativeFloat = 0.25
    """The coefficient of the value's mean squared error (`vf_coef`)."""
    entropy_weight: NonNegativeFloat = 0.01
    """The coefficient of the entropy bonus (`ent_coef`)."""
    starts: PositiveInt = 16384
    """The number of starts from `train` that are held on the device for resets."""
    new_starts_every: PositiveInt | None = 15
    """The number of rollouts after which new starts are drawn. With null they never are."""
    episode_steps: PositiveInt | None = None
    """Training episodes are truncated after this many steps. With null, only the problem's own limit applies."""
    curriculum: Share = 0.0
    """The share of training over which starts go from their easiest form to their own, if the problem has both."""
    token_radius: Annotated[int, Field(ge=0, le=5)] = 0
    """A cell's token also sees the cells within this many rows and columns. Above 0, the network learns sooner."""
    readout: Literal["token", "agent"] = "token"
    """The token that the heads read: an extra one, or that of the agent's cell, which learns sooner."""
    mask: bool = True
    """Whether actions that are unavailable or would change nothing are masked (action masking). Published: false."""
    shaping: Literal["discounted", "undiscounted", "none"] = "discounted"
    """The form of potential-based reward shaping, if the problem has a potential. Published: undiscounted."""
    time_limit: Literal["bootstrap", "drop"] = "bootstrap"
    """Whether a truncated episode's last step bootstraps from the next value, or is dropped. Published: drop."""
    normalise: Literal["after_update", "before_update"] = "after_update"
    """When a rollout enters the running statistics that normalise observations. Published: before_update."""
    std_floor: PositiveFloat = 0.1
    """The least standard deviation that an observation is divided by. Published: 1e-6."""
    shuffle: Literal["examples", "time"] = "examples"
    """Whether minibatches are made of single transitions, or of whole time steps. Published: time."""
    reset_every: PositiveInt | None = None
    """The number of rollouts after which all environments are reset. With null they never are. Published: 15."""

    @property
    def steps_per_rollout(self) -> int:
        return self.envs * self.rollout

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        name, size = ("rollout", self.rollout) if self.shuffle == "time" else ("envs * rollout", self.steps_per_rollout)
        if size % self.minibatches:
            raise ValueError(f"{name} ({size}) must be a multiple of minibatches ({self.minibatches})")
        if 0 < self.steps < self.steps_per_rollout:
            raise ValueError(f"steps ({self.steps}) must be at least envs * rollout ({self.steps_per_rollout})")
        return self


class ImitationSettings(Settings):
    """Imitation of a solver."""

    updates: NonNegativeInt = 20_000
    """The number of gradient steps, in whole calls. A time limit lowers it."""
    batch_size: PositiveInt = 8
    """The number of positions in a gradient step."""
    loops: Annotated[int, Field(ge=2)] = 8
    """The looped arm's calls of the core in one gradient step. A position stays for further steps until it halts."""
    exploration: Share = 0.1
    """The share of positions that stay until a random depth even if they halt, so that deep calls are trained."""
    muon_learning_rate: Positive = 0.01
    """Muon's learning rate, for the core's matrices."""
    learning_rate: Positive = 3e-3
    """Adam's learning rate, for all other weights."""
    weight_decay: NonNegativeFloat = 0.02
    """The decoupled weight decay of the core's matrices."""
    warmup: Share = 0.01
    """The share of training over which the learning rates rise from zero."""
    decay: Share = 0.6
    """The share of training, at its end, over which they fall linearly to zero."""
    max_grad_norm: Positive = 1.0
    """The gradient's global norm is clipped to this."""
    distance_weight: NonNegativeFloat = 0.3
    """The coefficient of the Huber loss on the logarithm of the distance to the goal."""
    deadlock_weight: NonNegativeFloat = 0.3
    """The coefficient of the cross-entropy of whether a state is a deadlock."""
    starts: PositiveInt = 1024
    """The number of starts from `train` that are labelled at a time. Each position is used once."""
    updates_per_call: PositiveInt = 50
    """The gradient steps in one compiled call, between which the run can report, save or stop."""


class GciqlSettings(Settings):
    """GCIQL. The defaults are the published ones."""

    actor: ActorKind = "looped"
    """The actor: the network that `agent.arm` names, or OGBench's own MLP with the sizes of `hidden`."""
    tokenizer: Literal["auto", "scalar", "paired"] = "auto"
    """Whether each number of the state and the goal is a token, or each pair is. `auto` pairs on puzzles only."""
    updates: PositiveInt = 1_000_000
    """The number of gradient steps."""
    batch_size: PositiveInt = 1024
    """The number of transitions in a gradient step."""
    learning_rate: Positive = 3e-4
    """Adam's learning rate, for all networks."""
    max_grad_norm: Positive = 1.0
    """The gradient's global norm, over all networks, is clipped to this."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """The discount factor (gamma). A future goal is 1 / (1 - discount) steps ahead on average."""
    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """The expectile of the value's regression on the critics (IQL's tau)."""
    alpha: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1.0
    """The coefficient of behaviour cloning in the actor's loss."""
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.005
    """The rate of the target critics' Polyak averaging."""
    hidden: list[PositiveInt] = Field(default=[512, 512, 512], min_length=1)
    """The sizes of the hidden layers of the value network and of each critic."""
    goal_current: Share = 0.2
    """The share of the value's goals that are the current state."""
    goal_later: Share = 0.5
    """The share of the value's goals that are a future state of the episode. The rest are random states."""
    standardise: bool = False
    """Whether observations are normalised by the data's mean and standard deviation."""
    updates_per_call: PositiveInt = 100
    """The gradient steps in one compiled call, between which the run can report, save or stop. It changes no result."""

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.goal_current + self.goal_later > 1 + 1e-9:
            raise ValueError("goal_current and goal_later add up to more than 1")
        return self


class HierarchicalSettings(Settings):
    """The learner with two levels, whose subgoals are events in the recorded play."""

    high: ActorKind = "mlp"
    """The network that chooses subgoals: an MLP with the sizes of `hidden`, or the one that `agent.arm` names."""
    low: ActorKind = "mlp"
    """The network that acts, from the same two."""
    hidden: list[PositiveInt] = Field(default=[256, 256], min_length=1)
    """The sizes of the hidden layers of the value network, and of each level that is an MLP."""
    chunk: Annotated[int, Field(ge=1, le=64)] = 4
    """The number of actions that the low level gives at once, and that are played before it decides again."""
    noise: NonNegativeFloat = 0.1
    """The standard deviation of the actions, in play that is not greedy."""
    updates: NonNegativeInt = 10_000
    """The number of gradient steps, in whole calls. A time limit lowers it."""
    batch_size: PositiveInt = 256
    """The number of rows of play in a gradient step."""
    learning_rate: Positive = 2e-3
    """Adam's first learning rate, which falls linearly to zero."""
    weight_decay: NonNegativeFloat = 0.1
    """The decoupled weight decay of all networks."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.95
    """The discount factor (gamma), for each event."""
    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """The expectile of the value's regression on its targets."""
    alpha: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 5.0
    """The inverse temperature of the advantages that weight the high level's examples. With 0 it only clones."""
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.02
    """The rate of the target value network's Polyak averaging."""
    updates_per_call: PositiveInt = 100
    """The gradient steps in one compiled call, between which the run can report, save or stop."""


class LoopedActorSettings(TrainerSettings):
    """The settings of `agent=looped_actor`."""

    algorithm: Literal["auto", "ppo", "gciql", "imitation", "hierarchical"] = "auto"
    """The learning algorithm. `auto` is PPO if the problem has a JAX form, and otherwise GCIQL on its recorded play."""
    arm: Literal["looped", "iso_flops", "iso_param"] = "looped"
    """The architecture: one core in a loop that halts, a stack of `halting.cap` cores, or one core called once."""
    init_from: str | None = None
    """A run, a task or a controller of this agent whose weights training starts from (PPO and imitation)."""
    goal_features: Literal["state", "oracle"] = "state"
    """What a learner from recorded play knows of a goal: its whole state, or the numbers that the problem names."""
    network: NetworkSettings = NetworkSettings()
    halting: HaltingSettings = HaltingSettings()
    play: PlaySettings = PlaySettings()
    ppo: PpoSettings = PpoSettings()
    gciql: GciqlSettings = GciqlSettings()
    imitation: ImitationSettings = ImitationSettings()
    hierarchical: HierarchicalSettings = HierarchicalSettings()

    @property
    def loops_offline(self) -> bool:
        """Whether a learner from recorded play uses the network that `arm` names, and not MLPs alone."""
        levels = self.hierarchical.high, self.hierarchical.low
        return "looped" in (levels if self.algorithm == "hierarchical" else [self.gciql.actor])

    @field_validator("init_from")
    @classmethod
    def _real_path(cls, path: str | None) -> str | None:
        """Follow links such as `latest`, which the new run is about to move."""
        return path and os.path.realpath(os.path.expanduser(path))
