"""What a protocol, a feature or an agent adds to the viewer: plain data, which the viewer draws. Never markup."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    from PIL.Image import Image

    from harness.problem import Problem


@dataclass(frozen=True)
class Link:
    """A cell that opens an episode in the player, or this panel again with another `PanelData.choice`."""

    text: str
    _: KW_ONLY
    score: str = "final"
    episode: int | None = None
    step: int = 0
    choice: str | None = None


Cell: TypeAlias = str | int | float | bool | Link | None


@dataclass(frozen=True)
class Text:
    title: str
    text: str
    _: KW_ONLY
    style: Literal["plain", "markdown", "code"] = "plain"


@dataclass(frozen=True)
class Facts:
    """A few labelled figures."""

    title: str
    values: Mapping[str, Cell]


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float | None]
    _: KW_ONLY
    style: Literal["line", "steps", "points", "bars"] = "line"
    low: Sequence[float] | None = None
    high: Sequence[float] | None = None
    """With `low`, the ends of an interval around each `y`."""


@dataclass(frozen=True)
class Plot:
    title: str
    series: Sequence[Series]
    _: KW_ONLY
    x_label: str = ""
    y_label: str = ""
    log_y: bool = False
    percent: bool = False
    """Whether `y` is a rate from 0 to 1."""
    follows_player: bool = False
    """Whether `x` is the episode's step: the player then marks the current one, and a click seeks."""
    note: str = ""


@dataclass(frozen=True)
class Pictures:
    """Pillow images side by side, each with its caption."""

    title: str
    pictures: Sequence[tuple[str, Image]]


@dataclass(frozen=True)
class Film:
    """Pillow images one at a time, each with its caption, in a small player."""

    title: str
    pictures: Sequence[tuple[str, Image]]


Block: TypeAlias = Text | Facts | Table | Plot | Pictures | Film


class PanelData(Protocol):
    """One task of one run, which may still be running. Everything in it is untrusted."""

    @property
    def config(self) -> Mapping[str, Any]:
        """The run's settings."""

    @property
    def record(self) -> Mapping[str, Any]:
        """The task's entry in `run.json`."""

    @property
    def choice(self) -> str | None:
        """The `choice` of the link that was followed."""

    def events(self, *types: str) -> Iterator[dict[str, Any]]:
        """The events of these types, in order."""

    def scores(self) -> dict[str, dict[str, Any]]:
        """The summary of each complete score, by name: `submissions/1`, ..., and `final` last."""

    def episodes(self, score: str) -> Iterator[dict[str, Any]]:
        """The rows of a score's `episodes.jsonl`."""

    def read(self, path: str) -> bytes:
        """A file in the task's folder. No link is followed."""

    def problem(self) -> Problem[Any]:
        """The rules, for `new_game(row["start"], row["noise_seed"])`, `solve` and the like."""


@dataclass(frozen=True)
class Panel:
    """List these in the `panels` of an agent, a protocol or a feature. An exception is shown in the panel's place."""

    title: str
    _: KW_ONLY
    page: Callable[[PanelData], Iterable[Block]] | None = None
    """Fills a tab of the task's page."""
    episode: Callable[[PanelData, dict[str, Any]], Iterable[Block]] | None = None
    """Given an episode's row, adds to the player."""
    step: Callable[[PanelData, dict[str, Any], int], Iterable[Block]] | None = None
    """Given an episode's row and the number of actions played, adds beside the board."""
    command: Callable[[str, dict[str, Any]], Link | None] | None = None
    """Given a framework command's name and reply, adds a button that loads `page` with the link's `choice` in place."""
