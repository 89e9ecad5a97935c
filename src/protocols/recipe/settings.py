"""The protocol's settings."""

from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

from harness import PluginSettings


class RecipeSettings(PluginSettings):
    baseline: str = "sft"
    """The trainer whose code is the baseline recipe."""
    trainer: dict[str, Any] = Field({})
    """Its settings, as under `agent.`: the starting model, and what the baseline does with it."""
    model_sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    """The hash that the starting weights must have. A run records the one that it found."""
    gpu: bool = False
    """Give the machine's NVIDIA GPUs to the agent and to the replay."""
    replay_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 600.0
    """The replay's wall time. Exploring has `limits.max_seconds_per_task`."""
    max_recipe_kb: Annotated[int, Field(ge=1, le=8192)] = 256
    """The size of a recipe's files together."""
    max_checkpoints: Annotated[int, Field(ge=1, le=3)] = 3
    """How many of those published are kept and scored: those of the highest progress."""
    max_proxy_scores: NonNegativeInt = 20
    """Checkpoints that the agent may have scored on `valid`. The run keeps each."""
