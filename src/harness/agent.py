"""The agent interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from harness.problem import Extra
from harness.settings import PluginSettings, RunSettings

if TYPE_CHECKING:
    from harness.panels import Panel
    from harness.running.session import Session

S = TypeVar("S", bound=PluginSettings)


class Agent(ABC, Generic[S]):
    """Works on one task, a turn at a time. Whatever it runs for a model goes through the session."""

    settings_class: ClassVar[type[PluginSettings]] = PluginSettings
    extra: ClassVar[Extra | None] = None
    """The optional dependencies that it needs. The class must import without them."""
    panels: ClassVar[Sequence[Panel]] = ()
    """What the viewer adds for its runs."""

    def __init__(self, settings: S, session: Session) -> None:
        self.settings = settings
        self.session = session

    @classmethod
    def check(cls, settings: S, run: RunSettings) -> None:
        """Raise `InputError` if this run can't work. Called before anything is written."""

    @classmethod
    def program_paths(cls, settings: S) -> Sequence[Path]:
        """Where its program is installed: its own sandbox can read these too."""
        return ()

    @abstractmethod
    def turn(self, message: str) -> bool:
        """Act on a message: the prompt, then reminders. Return False if there is nothing more to do.

        Raise `ProviderError` for a failure that is not the agent's own.
        """

    def close(self) -> None:
        """Called once, before the final score."""
