"""The protocol and feature interfaces: what an agent is given, what it may ask for, how a task ends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeAlias, TypeVar

from harness.problem import Files, Json, Problem
from harness.settings import PluginSettings, RunSettings, Settings

if TYPE_CHECKING:
    from harness.audit.checks import Check
    from harness.panels import Panel
    from harness.results import StoredTask
    from harness.running.task import Task

Command: TypeAlias = Callable[[dict[str, Json]], dict[str, Json]]
"""Takes the agent's untrusted arguments and returns the reply, or raises `Refusal`. One runs at a time."""

S = TypeVar("S", bound=Settings)


class _Contributor(Generic[S]):
    panels: ClassVar[Sequence[Panel]] = ()
    """What the viewer adds for its runs."""

    def __init__(self, settings: S, task: Task) -> None:
        self.settings = settings
        self.task = task

    @classmethod
    def check(cls, settings: S, run: RunSettings) -> None:
        """Raise `InputError` for a combination that can't work. Called before anything is written."""

    def files(self) -> Files:
        """What it puts in the workspace."""
        return {}

    def prompt(self) -> str:
        """Its part of the first message, in Markdown."""
        return ""

    def commands(self) -> Mapping[str, Command]:
        return {}

    def queries(self) -> Mapping[str, Command]:
        """Commands that only read. They are left out of the transcript."""
        return {}

    def metrics(self) -> dict[str, Json]:
        """What `run.json` should say about the task. Called when the agent has stopped."""
        return {}


class Feature(_Contributor[S]):
    """Adds files, prompt text, commands and metrics to a protocol's own, and replaces none of them."""

    settings_class: ClassVar[type[Settings]] = Settings


class Protocol(_Contributor[S], ABC):
    """The terms of one task."""

    settings_class: ClassVar[type[PluginSettings]] = PluginSettings
    lower_is_better: ClassVar[Sequence[str]] = ()
    """Those of its metrics and figures that are costs, for comparisons."""
    serves_environments: ClassVar[bool] = True
    """Whether the agent may play training episodes itself."""

    @classmethod
    def check_problem(cls, settings: S, problem: Problem[Any], start: Callable[[int], Json]) -> None:
        """Raise `InputError` for a task that can't work. `start(n)` is a training start. Nothing is written yet."""

    @classmethod
    def audit(cls, task: StoredTask) -> Iterable[Check]:
        """Its own checks of a stored task, which is untrusted and may be unfinished.

        They end every run too. An exception is listed as a check that was not made.
        """
        return ()

    def example_commands(self) -> list[str]:
        """Shell commands that play the task well with the problem's examples, for the scripted agent."""
        return []

    def close(self) -> None:
        """Called last, however the task has ended."""

    @abstractmethod
    def reminder(self) -> str:
        """The message of every turn after the first."""

    def finish(self) -> None:
        """Write `final/`. By now the agent's processes are dead and the API is closed."""
        self.task.submissions.score_final()
