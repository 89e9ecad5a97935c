"""Tells the user how far training has come, and how long it will take."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.running.session import Session

_SECONDS_TO_MEASURE = 5
_SECONDS_BETWEEN_REPORTS = 60
_VALUES_SHOWN = 6


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class Pace:
    def __init__(self, session: "Session", unit: str, say: Callable[[str], None]) -> None:
        self._session, self._unit, self._say = session, unit, say
        self._first: tuple[int, float] | None = None
        self._reported: float | None = None

    def update(self, step: int, total_steps: int, values: Mapping[str, float]) -> None:
        now = time.monotonic()
        self._first = first_step, first_time = self._first or (step, now)  # The first update compiles: it is left out.
        rate = (step - first_step) / (now - first_time) if step > first_step else None
        seconds = max(0, total_steps - step) / rate if rate else 0
        if self._reported is None:
            if step >= total_steps or (rate and now - first_time >= min(_SECONDS_TO_MEASURE, seconds / 10)):
                self._reported = now
                self._expect(step, total_steps, rate, seconds)
        elif now - self._reported >= _SECONDS_BETWEEN_REPORTS and step < total_steps:
            self._reported = now
            shown = ", ".join(f"{name} {value:.3g}" for name, value in list(values.items())[:_VALUES_SHOWN])
            left = min(seconds, self._session.left().get("seconds", seconds))
            self._say(f"{step:,} {self._unit}, {duration(left)} to go: {shown}")

    def _expect(self, step: int, total_steps: int, rate: float | None, seconds: float) -> None:
        spent, left = self._session.spent()["seconds"], self._session.left().get("seconds", seconds)
        text = f"expected time {duration(spent + seconds)} for {total_steps:,} {self._unit}"
        if rate:
            text += f", at {rate:,.{0 if rate >= 10 else 2}f} a second"
            if left < seconds:
                text += f". The time limit will end it in {duration(left)}, near {round(step + rate * left):,}"
        self._say(text)
        self._session.describe(expected_seconds=round(spent + min(seconds, left), 1))
