"""The settings of GPS."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from agents.sequence_learners.settings import (
    Count,
    CountOrZero,
    Moves,
    Positive,
    SequenceSettings,
    Share,
    Size,
    TargetSettings,
    Weight,
)
from harness import Settings, UserPath

Band = Annotated[list[CountOrZero], Field(min_length=2, max_length=2)]


class VaeSettings(Settings):
    recipe: Literal["corrected", "published"] = "corrected"
    """`published` normalises the logits, has a sigmoid loss over the length, and scales noise by the log-variance."""
    latent: Size = 16
    """The size of the latent, which the actor gives."""
    hidden: list[Size] = Field(default=[16, 32], min_length=1)
    """The decoder's layers. The encoder has them in reverse, and one more."""
    batches: Count = 4000
    """How long it trains."""
    batch_size: Size = 64
    """Sequences in a batch."""
    learning_rate: Positive = 1e-2
    """Adam's. In the corrected recipe it falls to 0."""
    l2: Weight = 0.0
    """This multiple of the weights is added to their gradient."""
    kl_weight: Weight = 0.1
    """Of the divergence from a standard normal."""
    seed: CountOrZero | None = None
    """null for the run's."""
    cache: bool = True
    """Whether the decoder is kept in the user's cache folder for runs with the same settings."""


class DecoderSettings(Settings):
    start: Literal["pretrained", "random"] = "pretrained"
    """Where its weights come from. `random` needs `train`."""
    file: UserPath | None = None
    """A GPS controller's weights.safetensors, whose decoder is used in place of pretraining one."""
    train: bool = False
    """Whether it also descends the actor's loss: GPS-E2E."""
    learning_rate: Positive = 1e-4
    """Adam's, with `train`."""
    l2: Weight = 0.0
    """This multiple of the weights is added to their gradient."""
    sampling: Literal["gumbel", "argmax"] = "gumbel"
    """How training picks each slot's token. The gradient is that of a softmax, or with `argmax` of a sigmoid."""
    temperature: Positive = 4.0
    """Of that softmax or sigmoid. It changes the gradient, and not what is drawn."""
    end_token: Literal["corrected", "published"] = "corrected"
    """`corrected` bars it from the first slot and pads after it. `published` leaves what follows it to the critic."""
    empty_reward: Annotated[float, Field(allow_inf_nan=False)] = -20.0
    """What an empty plan is said to have earned. Only `end_token=published` makes any."""


class ActorSettings(Settings):
    learning_rate: Positive = 1e-3
    """Adam's."""
    every: Count | None = None
    """Steps for each of its updates: a multiple of `update_every`, or null for that."""
    target: TargetSettings = TargetSettings()
    heads: Annotated[int, Field(ge=1, le=64)] = 1
    """Candidate plans for each decision, of which the critic picks one."""
    head_sampling: Share = 0.1
    """The chance, in training, that the head is drawn from the softmax of the values."""
    head_temperature_first: Positive = 20.0
    """Of the softmax that weighs the heads in the loss."""
    head_temperature_last: Positive = 0.1
    """What it falls to."""
    head_temperature_steps: Count = 30_000
    """Over how many steps."""


class CriticSettings(Settings):
    encoding: Literal["one_hot", "integers", "softmax"] = "one_hot"
    """How it reads a plan."""
    softmax_temperature: Positive = 0.01
    """For the encoding `softmax`."""
    position_codes: bool = True
    """Whether it gets the position codes too, as the baselines' value networks do."""


class SubsequenceSettings(Settings):
    """What the replay keeps of a plan, beside the whole."""

    moves: bool = True
    """Each single move."""
    prefixes: bool = True
    """Each beginning of two moves or more."""
    suffixes: bool = True
    """Each ending of two moves or more."""
    stride: Moves = 1
    """The least distance between two cuts: prefixes end, and suffixes begin, after multiples of it."""


class PenaltySettings(Settings):
    """Terms of the actor's loss."""

    length: Weight = 0.02
    """For each move by which a plan is outside its band."""
    length_bands: list[Band] = Field(default=[[4, 10]], min_length=1)
    """The least and the most moves: one band for all heads, or one for each."""
    similarity: Weight = 0.0
    """For the mean absolute cosine between the heads' latents."""
    empty: Weight = 0.0
    """For the share of plans that are empty."""
    latent: Weight = 0.01
    """For the mean square of the latent, which keeps it where the decoder was trained."""


class GpsSettings(SequenceSettings):
    learning_rate: Positive = 3e-3
    """Adam's, for the critic."""
    slots: Annotated[int, Field(ge=2, le=64)] = 10
    """The most moves of a plan."""
    vae: VaeSettings = VaeSettings()
    decoder: DecoderSettings = DecoderSettings()
    actor: ActorSettings = ActorSettings()
    critic: CriticSettings = CriticSettings()
    subsequences: SubsequenceSettings = SubsequenceSettings()
    penalties: PenaltySettings = PenaltySettings()

    @property
    def longest_plan(self) -> int:
        return self.slots

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        bands, decoder = self.penalties.length_bands, self.decoder
        if (self.actor.every or 0) % self.update_every:
            raise ValueError(
                f"actor.every ({self.actor.every}) must be a multiple of update_every ({self.update_every})"
            )
        if len(bands) not in (1, self.actor.heads) or any(least > most for least, most in bands):
            raise ValueError("penalties.length_bands must hold one [least, most], or one for each of actor.heads")
        if decoder.start == "random" and (decoder.file or not decoder.train):
            raise ValueError("decoder.start=random needs decoder.train=true, and no decoder.file")
        return self
