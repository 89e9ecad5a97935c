"""What a trainer's author writes: one update, and how to save, restore and export."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import SupportsFloat

from harness.problem import Json


class Learner(ABC):
    """Lives in the trainer's process. The framework owns the loop, and acts only between updates."""

    updates: int
    """How many are planned. It is read again after each one, so a schedule may change it."""
    steps_per_update: int = 1
    """What an update adds to the step of the curves and the progress bar."""
    unit: str = "steps"
    actions_per_update: int = 0
    """Steps of the game that an update plays, for `limits.max_actions_per_task`."""
    wants_checkpoint: bool = False
    """Set it in an update, to have a checkpoint and an export straight after."""
    is_timed: bool = True
    """Clear it in an update that says nothing of how long the next will take, such as a validation."""

    @abstractmethod
    def update(self, number: int) -> Mapping[str, SupportsFloat]:
        """Do a few seconds' work at most, and return values for the curves. Updates are numbered from 0.

        A resumed run is exact if this depends only on `number`, the settings and what `save` keeps.
        """

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all that training needs to go on, the optimiser's state included, into an empty folder."""

    @abstractmethod
    def restore(self, folder: Path) -> None:
        """Take up what `save` wrote. Called on a new learner, before any update."""

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Write `solution.py`, and all that it needs, into an empty folder."""

    def conclude(self) -> bool:
        """Called when a limit or a STOP file has cut training short. Return True if `export` would now differ."""
        return False

    def facts(self) -> dict[str, Json]:
        """What `run.json` should say of it, such as its size and its devices. Asked again at each export."""
        return {}
