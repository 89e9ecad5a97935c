"""What a trainer hands to a protocol, so that its own code can be an agent's starting point."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import extras, plugins
from harness.config import validate
from harness.errors import InputError
from harness.problem import Files, Json, Problem
from harness.settings import RunSettings
from harness.training.settings import TrainerSettings


class Baseline(ABC):
    """A recipe that works, the model that it starts from, and what plays with its checkpoints."""

    @abstractmethod
    def files(self) -> Files:
        """`run.sh` and all that it needs. They import nothing of Playfield's but the workspace's `framework`."""

    @abstractmethod
    def describe(self) -> str:
        """The recipe, in Markdown, for the prompt."""

    @abstractmethod
    def write_model(self, problem: Problem[Any], folder: Path) -> None:
        """Make the folder of the starting model: safetensors weights, and whatever loads with them."""

    @abstractmethod
    def controller(self) -> Files:
        """`solution.py` and all that it needs, to play with a folder `model` beside it."""

    def example_edits(self) -> Files:
        """Some of `files()`, improved, for the scripted agent."""
        return {}

    @staticmethod
    def of(trainer: str, options: Mapping[str, Json], run: RunSettings, prefix: str, *, gpu: bool) -> "Baseline":
        """That of a registered trainer. `options` are its settings, which the user gave under `prefix`."""
        trainer_class = plugins.load("agent", trainer)
        if not hasattr(trainer_class, "baseline"):
            raise InputError(f"the agent {trainer} is no trainer, so it has no recipe. Choose a trainer that has one.")
        if lack := extras.missing(trainer_class.extra):
            raise InputError(f"the recipe of {trainer} {lack}")
        if idle := options.keys() & TrainerSettings.model_fields:
            raise InputError(f"{prefix}.{min(idle)} does nothing in a recipe. Leave it out.")
        values = {**options, "name": trainer, "device": "gpu" if gpu else "cpu"}
        try:
            baseline: Baseline = trainer_class.baseline(validate(trainer_class.settings_class, values, prefix), run)
        except InputError as error:  # A trainer names its settings as an agent's.
            message = str(error).replace("set agent.device=cpu", "run without one")
            raise InputError(re.sub(r"\bagent\.(?=[a-z])", f"{prefix}.", message)) from error
        return baseline
