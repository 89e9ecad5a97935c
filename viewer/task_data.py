"""Runs plugins' panels on a stored task."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

from PIL.Image import Image

from harness import Block, Film, Link, Panel, Pictures, Plot, Problem, StoredTask, Text, Unreadable
from viewer.blocks import figure


@dataclass(frozen=True)
class TaskData:
    """The viewer's `PanelData`."""

    task: StoredTask
    choice: str | None = None

    @property
    def config(self) -> Mapping[str, Any]:
        return self.task.run.config

    @property
    def record(self) -> Mapping[str, Any]:
        return self.task.record

    def events(self, *types: str) -> Iterator[dict[str, Any]]:
        return self.task.each_event(*types)

    def scores(self) -> dict[str, dict[str, Any]]:
        found = {}
        for name in self.task.scores:
            with suppress(Unreadable):
                found[name] = self.task.summary(name)
        return found

    def episodes(self, score: str) -> Iterator[dict[str, Any]]:
        return self.task.rows(score)

    def read(self, path: str) -> bytes:
        return self.task.read(path, limit=self.task.size(path))

    def problem(self) -> Problem[Any]:
        return self.task.problem()


@dataclass(frozen=True)
class Drawn:
    panel: str
    blocks: list[Block]


def panels_of(task: StoredTask) -> list[Panel]:
    return [panel for plugin in task.run.plugin_classes() for panel in getattr(plugin, "panels", ())]


def draw(panel: Panel, make: Callable[..., Iterable[Block]], *arguments: Any) -> Drawn:
    """A panel's blocks. If it fails, those that it had made, and then the error."""
    blocks: list[Block] = []
    try:
        for block in make(*arguments):
            _try_out(block)
            blocks.append(block)
    except Exception as error:  # A plugin, on an untrusted run: anything can go wrong, and the page must stand.
        blocks.append(Text(_failure(panel), f"{type(error).__name__}: {error}"))
    return Drawn(panel.title, blocks)


def command_links(panels: Iterable[Panel], result: dict[str, Any] | None) -> Iterator[tuple[str, Link | str]]:
    """What each panel adds to a command's result: its title, and a link or what went wrong."""
    if result is None or not isinstance(reply := result.get("reply"), dict):
        return
    for panel in panels:
        try:
            if panel.command and isinstance(link := panel.command(str(result.get("name")), reply), Link):
                yield panel.title, link
        except Exception as error:
            yield panel.title, f"{_failure(panel)}: {type(error).__name__}: {error}"


def _failure(panel: Panel) -> str:
    return f"The panel {panel.title} failed"


def _try_out(block: Block) -> None:
    if not isinstance(block, get_args(Block)):
        raise TypeError(f"it gave a {type(block).__name__}, which is not a block")
    if isinstance(block, Plot):
        figure(block)
    elif isinstance(block, Pictures | Film) and not all(isinstance(picture, Image) for _, picture in block.pictures):
        raise TypeError("a picture must be a Pillow image")
