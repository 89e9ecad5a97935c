"""The settings of the looped actor. The defaults of the network are the published ones."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from agents.looped_actor.gciql.settings import GciqlSettings
from agents.looped_actor.ppo.settings import PpoSettings
from harness import Settings, TrainerSettings


class NetworkSettings(Settings):
    width: PositiveInt = 128
    """Channels of a token."""
    heads: PositiveInt = 4
    """Attention heads."""
    blocks: PositiveInt = 2
    """Blocks of attention and MLP in one core."""
    hidden: PositiveInt | None = None
    """The MLP's size; null for 8/3 of the width, rounded up to a multiple of 256."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """Of the core's matrix products. Weights, the latent and the halting test stay float32."""

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> "NetworkSettings":
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


class HaltingSettings(Settings):
    cap: PositiveInt = 16
    """The most calls of the core in one decision, and the number of cores of `iso_flops`."""
    threshold: NonNegativeFloat = 1e-3
    """An example halts when its policy's KL divergence from the last is below this. With 0, none does."""
    value_threshold: PositiveFloat | None = None
    """If set, its value must also have moved by less than this (PPO only)."""
    latent_threshold: PositiveFloat | None = None
    """If set, its latent must also have moved by less than this share of its length."""
    compact: bool = True
    """Whether halted examples cost nothing. `false` runs the plain scan, with the same results."""
    chunk: PositiveInt | None = None
    """Live examples that go through the core together; null chooses by the device."""


class PlaySettings(Settings):
    """How the exported controller plays, unless `controller.options` says otherwise."""

    greedy: bool = True
    """Whether it takes the likeliest action, or samples one."""
    mask: bool | None = None
    """Whether it keeps to `available_actions`; null for as it was trained (PPO only)."""
    avoid_cycles: bool = False
    """Whether, back in a frame, it chooses among the actions that it has tried there least (PPO only)."""


class LoopedActorSettings(TrainerSettings):
    algorithm: Literal["auto", "ppo", "gciql"] = "auto"
    """`auto` is PPO if the problem has a JAX form, and otherwise GCIQL on its recorded play."""
    arm: Literal["looped", "iso_flops", "iso_param"] = "looped"
    """One core in a loop that halts; a stack of `halting.cap` cores; or one core, called once."""
    network: NetworkSettings = NetworkSettings()
    halting: HaltingSettings = HaltingSettings()
    play: PlaySettings = PlaySettings()
    ppo: PpoSettings = PpoSettings()
    gciql: GciqlSettings = GciqlSettings()
