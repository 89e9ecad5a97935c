"""Runs plugins' panels on a stored task."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from harness import Block, Panel, Pictures, Plot, Problem, Results, StoredTask, Text, Unreadable
from viewer.blocks import data_url, figure


@dataclass(frozen=True)
class TaskData:
    """The viewer's `PanelData`."""

    task: StoredTask
    choice: str | None = None

    @classmethod
    def of(cls, run: Path, task: str) -> "TaskData":
        (found,) = Results(run).runs()
        return cls(found.task(task))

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


def panels_of(task: StoredTask) -> list[Panel]:
    return [panel for plugin in task.run.plugin_classes() for panel in plugin.panels]


def drawn(title: str, make: Callable[..., Iterable[Block]], *arguments: Any) -> list[Block]:
    """A panel's blocks. If it fails, those that it had made, and then the error."""
    blocks: list[Block] = []
    try:
        for block in make(*arguments):
            _try_out(block)
            blocks.append(block)
    except Exception as error:  # A plugin, on an untrusted run: anything can go wrong, and the page must stand.
        blocks.append(Text(f"The panel {title} failed", f"{type(error).__name__}: {error}"))
    return blocks


def _try_out(block: Block) -> None:
    if not isinstance(block, get_args(Block)):
        raise TypeError(f"it gave a {type(block).__name__}, which is not a block")
    if isinstance(block, Plot):
        figure(block)
    elif isinstance(block, Pictures):
        for _, picture in block.pictures:
            data_url(picture)
