"""Ends one callback that runs for too long, with a traceback that shows where."""

import signal
import traceback
from types import FrameType

_TICK_SECONDS = 0.1


class TookTooLong(BaseException):
    """Not an `Exception`, so that the callback does not catch it by chance."""


class Patience:
    """Add one to `calls` before each callback: that costs far less than setting a timer for each."""

    def __init__(self) -> None:
        self.calls = self._calls_seen = self._ticks = 0
        self._seconds = 0.0

    def watch(self, seconds: float) -> None:
        self.calls, self._seconds = self.calls + 1, seconds
        signal.signal(signal.SIGPROF, self._tick)
        signal.setitimer(signal.ITIMER_PROF, _TICK_SECONDS, _TICK_SECONDS)

    def rest(self) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)

    def _tick(self, number: int, frame: FrameType | None) -> None:
        self._ticks = self._ticks + 1 if self.calls == self._calls_seen else 0
        self._calls_seen = self.calls
        if self._ticks * _TICK_SECONDS >= self._seconds:
            self._ticks = 0
            raise TookTooLong(f"one call took over {self._seconds:g} s (protocol.execution.max_seconds_per_call)")


def describe(error: BaseException) -> dict[str, str]:
    """An error for the framework, with the agent's own part of the traceback."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [one for one in report.stack if "/framework/" not in one.filename and "<" not in one.filename]
    kind = "timeout" if isinstance(error, TookTooLong) else "memory" if isinstance(error, MemoryError) else "crash"
    return {"kind": kind, "text": "".join(report.format())[-4000:].encode(errors="replace").decode()}
