"""A trainer's values on their way to `training` events, and to Weights & Biases."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import TYPE_CHECKING

from harness.store.events import read_events

if TYPE_CHECKING:
    from harness.running.session import Session

_POINTS = 500
_LEAST_SECONDS_APART = 2


class Curves:
    """Each point is the mean of the updates since the last, so that a long run's record stays small."""

    def __init__(self, session: "Session", mirror: Callable[[int, Mapping[str, float]], None]) -> None:
        self._session, self._mirror = session, mirror
        self._pending: defaultdict[str, list[float]] = defaultdict(list)
        self._step = self._written_step = 0
        self._written_seconds = 0.0
        for event in read_events(session.state_folder.with_name("events.jsonl")):
            if event["type"] == "training":
                self._written_step, self._written_seconds = event["step"], event["seconds"]

    def add(self, step: int, total_steps: int, values: Mapping[str, float]) -> None:
        if step <= self._written_step:  # Done again after a resume. A curve never runs backwards.
            return
        self._step = step
        for name, value in values.items():
            self._pending[name].append(value)
        seconds = self._session.spent()["seconds"]
        is_far = step - self._written_step >= total_steps / _POINTS
        if is_far or seconds - self._written_seconds >= max(_LEAST_SECONDS_APART, 5 * seconds / _POINTS):
            self.flush()

    def flush(self) -> None:
        if self._pending:
            self.write(self._step, {name: float(f"{fmean(values):.6g}") for name, values in self._pending.items()})
            self._pending.clear()

    def write(self, step: int, values: Mapping[str, float]) -> None:
        self._written_step, self._written_seconds = max(step, self._written_step), self._session.spent()["seconds"]
        self._session.record("training", step=step, seconds=self._written_seconds, values=values)
        self._mirror(step, values)
