"""The settings of `agent=sft` and `agent=grpo`."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator

from agents.language_models.core.settings import CourseSettings, GrpoSettings, Scratch
from harness import TrainerSettings


def _name_or_folder(value: Any) -> Any:
    """A folder is made absolute, so that a resumed run finds it from anywhere. A controller stands for its model."""
    if not isinstance(value, str) or not (os.path.exists(value) or value.startswith(("/", ".", "~"))):
        return value
    folder = os.path.abspath(os.path.expanduser(value))
    return inner if os.path.isdir(inner := os.path.join(folder, "model")) else folder


NameOrFolder = Annotated[str, BeforeValidator(_name_or_folder)]


class SftAgentSettings(TrainerSettings, CourseSettings):
    changeable_on_resume = (
        *TrainerSettings.changeable_on_resume,
        "micro_batch",
        "gradient_checkpointing",
        "max_threads",
        *(f"generation.{name}" for name in ("engine", "batch", "memory_share", "context")),
    )

    model: NameOrFolder | None = None
    """A Hugging Face causal model's name or folder, or an exported controller; null to build one from scratch."""
    revision: str | None = None
    """The commit or branch of a named model."""
    scratch: Scratch = Scratch()


class GrpoAgentSettings(SftAgentSettings):
    grpo: GrpoSettings = GrpoSettings()
