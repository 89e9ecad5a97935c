"""Keeps a provider that hangs from using up the agent's time."""

import asyncio
from contextlib import ExitStack

from harness.running.budget import Clock

_USUAL_SECONDS = 30.0


class Silence:
    """A model that thinks and a provider that hangs sound alike, until a reply comes or the request fails.

    So a long silence stops the clock, and is charged only once the reply goes on.
    """

    def __init__(self, clock: Clock, stall_seconds: float) -> None:
        self._clock, self._stall_seconds = clock, stall_seconds
        self._loop, self._pause = asyncio.get_running_loop(), ExitStack()
        self._paused_at: float | None = None
        self._timer = self._loop.call_later(_USUAL_SECONDS, self._stop_the_clock)

    @property
    def is_long(self) -> bool:
        return self._paused_at is not None

    def _stop_the_clock(self) -> None:
        self._pause.enter_context(self._clock.paused())
        self._paused_at = self._loop.time()
        # A request that has not timed out by then is being kept alive, and could be so for ever.
        self._timer = self._loop.call_later(self._stall_seconds, self.end)

    def restart(self) -> None:
        """The reply goes on."""
        self.end()
        self._timer = self._loop.call_later(_USUAL_SECONDS, self._stop_the_clock)

    def end(self, *, is_charged: bool = True) -> None:
        self._timer.cancel()
        self._pause.close()
        if self._paused_at is not None and is_charged:
            self._clock.refund(self._paused_at - self._loop.time())
        self._paused_at = None
