"""Follows a working agent: a line in the terminal, and what it has spent in `run.json`."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from harness.backends.settings import ModelSettings
from harness.background import in_background
from harness.running.task import Task
from harness.terminal import status

_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_SAVES = 0.25, 3
_LONGEST_ACTION = 160


@contextmanager
def watching(task: Task) -> Iterator[None]:
    line = _Line(task)

    def on_event(kind: str, fields: dict[str, Any]) -> None:
        line.take(kind, fields)
        if kind == "usage" and task.settings.limits.max_sweep_cost_usd:
            task.save_progress()  # The others read it before their next request.

    task.on_event = on_event

    def follow(done: threading.Event) -> None:
        saved = time.monotonic()
        with status() as show:
            while not done.wait(_SECONDS_BETWEEN_LOOKS):
                if line.action:
                    show(line.text())
                if time.monotonic() - saved >= _SECONDS_BETWEEN_SAVES:
                    saved = time.monotonic()
                    with suppress(OSError):  # A full disk is reported by whoever needs it next.
                        task.save_progress()

    with in_background("watch", follow):
        yield


class _Line:
    def __init__(self, task: Task) -> None:
        self._task = task
        self.action = "thinking" if isinstance(task.settings.agent, ModelSettings) else ""

    def take(self, kind: str, fields: dict[str, Any]) -> None:
        if kind == "tool_call":
            given = fields["input"]
            first = next(iter(given.values()), "") if isinstance(given, dict) else given
            self.action = f"{fields['name']}: {' '.join(str(first)[: _LONGEST_ACTION * 2].split())}"[:_LONGEST_ACTION]
        elif kind == "retry":
            self.action = f"waiting {fields['wait_seconds']:.0f} s for the provider"
        elif kind == "tool_result" or (kind == "usage" and self.action.startswith("waiting")):
            self.action = "thinking"

    def text(self) -> str:
        task, budget = self._task, self._task.budget
        parts = [f"turn {budget.turns}", f"{budget.tool_calls} calls"]
        parts += [f"{len(task.submissions)} submitted"] if len(task.submissions) else []
        if budget.tokens:
            cost = (
                "cost unknown"
                if budget.cost_usd is None
                else f"${budget.cost_usd:,.{2 if budget.cost_usd >= 1 else 4}f}"
            )
            parts += [f"{budget.tokens:,} tokens", cost]
        left = budget.left().get("seconds")
        parts.append(f"{_duration(budget.clock.seconds)} spent" if left is None else f"{_duration(left)} left")
        return f"{task.problem.task}: {', '.join(parts)}\n  {self.action}"


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
