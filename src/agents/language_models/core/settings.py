"""The settings of a course of training."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from .base import Settings

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Scratch(Settings):
    width: PositiveInt = 128
    """Of a model that is built from scratch."""
    layers: PositiveInt = 4
    """Its transformer blocks."""
    heads: PositiveInt = 4
    """Its attention heads."""
    hidden: PositiveInt = 256
    """The width of its feed-forward layers."""


class Lora(Settings):
    rank: PositiveInt | None = None
    """Train adapters of this rank on every linear layer; null to train all weights."""
    alpha: Positive = 32.0
    """Adapters are scaled by alpha / rank."""


class Stage(Settings):
    updates: NonNegativeInt | None = None
    """At most so many; null to fill the time limit, or for 200 without one."""
    optimiser: Literal["adamw", "muon"] = "adamw"
    """`muon` is for the blocks' matrices, and leaves the rest to AdamW."""
    learning_rate: Positive = 1e-6
    """The highest rate."""
    warmup: NonNegativeInt = 0
    """Updates over which the rate rises."""
    decay: Share = 0.0
    """The last share of the stage, over which the rate falls to zero."""
    weight_decay: Weight = 0.01
    """Of matrices only."""
    max_gradient_norm: Positive = 1.0
    """A longer gradient is shortened to this."""
    hard_share: Share = 0.0
    """Boards that are rearranged to have a long solution."""
    validations: PositiveInt = 4
    """Evenly spaced, with the last at the stage's end."""


class SftSettings(Stage):
    learning_rate: Positive = 1e-5
    """The highest rate."""
    warmup: NonNegativeInt = 30
    """Updates over which the rate rises."""
    decay: Share = 0.5
    """The last share of the stage, over which the rate falls to zero."""
    hard_share: Share = 0.4
    """Boards that are rearranged to have a long solution."""
    batch: PositiveInt = 32
    """Demonstrations in an update."""
    perturbed_share: Share = 0.35
    """Demonstrations that recover from a mistake, which is not itself imitated."""


class GrpoSettings(Stage):
    time_share: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """Of the time limit, where SFT comes first and has no `updates` of its own."""
    groups: PositiveInt = 8
    """Boards in an update."""
    group_size: Annotated[int, Field(ge=2)] = 16
    """Episodes on each board."""
    keep: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of groups that is trained on: those whose raw returns vary most."""
    reward: Literal["return", "solved"] = "return"
    """The episode's return, penalties included; or 1 for a solve and 0 otherwise."""
    temperature: Positive = 1.0
    """Of the rollouts."""
    clip_low: Share = 0.2
    """The ratio of probabilities is clipped at 1 minus this."""
    clip_high: Weight = 0.28
    """And at 1 plus this."""
    loss_cap: Annotated[float, Field(gt=1)] = 3.0
    """Where the advantage is negative, a token's loss is at most this many times its size."""
    entropy: Weight = 0.001
    """The weight of the entropy bonus."""
    kl: Weight = 0.0
    """The weight of the divergence from the model that GRPO began with. Above 0, a copy of that is kept."""
    epochs: PositiveInt = 1
    """Passes over an update's episodes."""
    minibatches: PositiveInt = 1
    """Gradient steps in a pass."""
    patience: PositiveInt = 10
    """After so many updates in a row with no variance, go on to harder boards, and then to SFT."""


class Generation(Settings):
    engine: Literal["transformers", "vllm"] = "transformers"
    """What samples in training. The controller always uses transformers."""
    batch: PositiveInt = 256
    """Replies that transformers samples at once. Halved when memory runs out."""
    max_new_tokens: PositiveInt = 400
    """Of one reply."""
    temperature: Weight = 0.0
    """Of validation and of the controller; 0 is greedy."""
    memory_share: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """Of the GPU, for vLLM while it is awake."""
    context: PositiveInt = 8192
    """The longest dialogue that vLLM makes room for, in tokens."""


class CourseSettings(Settings):
    lora: Lora = Lora()
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of arithmetic and of the export; `auto` is bfloat16 on a GPU. Trained weights are always float32."""
    micro_batch: PositiveInt = 16
    """Sequences in one forward pass. Halved when memory runs out."""
    gradient_checkpointing: bool = False
    """Saves memory, and costs a second forward pass."""
    max_threads: PositiveInt = 8
    """CPU threads of all training processes together, where there are that many cores."""
    validation_boards: PositiveInt = 256
    """From `train` families that are held back. The model that solves most of them is exported."""
    sft: SftSettings = SftSettings()
    generation: Generation = Generation()


class Origin(Settings):
    """What every training process begins from."""

    model: str | None
    revision: str | None = None
    scratch: Scratch = Scratch()
    vocabulary: list[str] = Field(default_factory=list)
    seed: int = 0
    gpu: bool = False
    processes: int = 1
    is_frozen: bool = False
    """Nothing will be trained."""
