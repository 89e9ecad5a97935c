"""A poll loop that runs the work of several sandboxes on one thread.

The work is written as coroutines: generators that yield the descriptors they wait for. With one thread, problems need
no locks, and a step costs far less than it does with threads or asyncio.
"""

import gc
import select
import threading
import time
from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias, TypeVar

from harness.errors import Cancelled

TICK_SECONDS = 0.05
POLLIN, POLLOUT = select.POLLIN, select.POLLOUT

T = TypeVar("T")
Wait: TypeAlias = dict[int, int]
"""The poll events awaited on each descriptor."""
Polled: TypeAlias = Generator[Wait, int | None, T]
"""A coroutine that returns a `T`. It is resumed with a descriptor that is ready, and with None once every tick."""

# The observations of a batch are thousands of short-lived lists, which collecting would only walk.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def poll_loop(
    coroutines: Sequence[Polled[None]],
    cancel: threading.Event,
    more: Callable[[float], Sequence[Polled[None]]] = lambda idle_seconds: (),
) -> None:
    """Run the coroutines until all have returned. Raise `Cancelled` once `cancel` is set.

    `more` is called once every tick with the seconds that the loop has been idle, and gives further coroutines to run.
    """
    poller = select.poll()
    waits: dict[Polled[None], Wait] = {coroutine: {} for coroutine in coroutines}
    owners: dict[int, Polled[None]] = {}

    def resume(coroutine: Polled[None], ready: int | None) -> None:
        before = waits[coroutine]
        try:
            if (wait := coroutine.send(ready)) is before:
                return
            waits[coroutine] = wait
        except StopIteration:
            wait = {}
            del waits[coroutine]
        for descriptor in before:
            poller.unregister(descriptor)
        for descriptor, events in wait.items():
            poller.register(descriptor, events)
            owners[descriptor] = coroutine

    gc.set_threshold(max(gc.get_threshold()[0], _ALLOCATIONS_BETWEEN_COLLECTIONS))
    next_tick = idle_seconds = 0.0
    try:
        while waits:
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + TICK_SECONDS
                if cancel.is_set():
                    raise Cancelled
                waits |= {coroutine: {} for coroutine in more(idle_seconds)}
                for coroutine in list(waits):
                    resume(coroutine, None)
                continue
            events = poller.poll(TICK_SECONDS * 1000)
            idle_seconds += time.monotonic() - now
            if len(events) == 1:
                resume(owners[events[0][0]], events[0][0])
            else:
                # One event for each coroutine: it may close and reuse its other descriptors as it goes on.
                for coroutine, descriptor in {owners[fd]: fd for fd, _ in reversed(events)}.items():
                    resume(coroutine, descriptor)
    finally:
        for coroutine in waits:
            coroutine.close()
