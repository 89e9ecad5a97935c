"""The settings that every trainer has."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from harness.settings import PluginSettings, Seconds, Text


class TrainerSettings(PluginSettings):
    changeable_on_resume: ClassVar[tuple[str, ...]] = (
        "device",
        "devices",
        "checkpoint_seconds",
        "wandb",
        "wandb_project",
    )

    device: Literal["auto", "cpu", "gpu"] = "auto"
    """Where to train. `auto` takes a GPU if there is one; `gpu` stops if there is none."""
    devices: Annotated[int, Field(ge=1, le=256)] | None = None
    """How many; null for every GPU, or one CPU device. With `device=cpu`, several are simulated."""
    checkpoint_seconds: Seconds = 300.0
    """Time between checkpoints. One is also made at each submission."""
    n_submissions: Annotated[int, Field(ge=1, le=1000)] = 1
    """Submissions, evenly spaced over the budget, with the last at the end."""
    wandb: Literal["offline", "online"] | None = None
    """Also log to Weights & Biases, in this mode."""
    wandb_project: Text = "playfield"
    """The project there."""
