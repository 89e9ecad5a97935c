"""Drives several sandboxes from one thread.

A lane is a generator that yields whenever it would block. One thread means that problems need no
locks, and costs far less per step than threads or asyncio do.
"""

import gc
import select
import threading
import time
from collections.abc import Generator, Sequence
from typing import TypeAlias, TypeVar

from harness.errors import Cancelled

TICK_SECONDS = 0.05
POLLIN, POLLOUT = 1, 4  # Not from `select`, which lacks them on Windows, where runs are still read.

T = TypeVar("T")
Wait: TypeAlias = dict[int, int]
"""The poll events awaited on each descriptor."""
Steps: TypeAlias = Generator[Wait, int | None, T]
"""Work that is resumed with one descriptor that is ready, or with None once every tick."""

# The observations of a batch are thousands of short-lived lists, which collecting would only walk.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def drive(lanes: Sequence[Steps[None]], cancel: threading.Event) -> None:
    poller = select.poll()
    waits: dict[Steps[None], Wait] = {lane: {} for lane in lanes}
    owners: dict[int, Steps[None]] = {}

    def resume(lane: Steps[None], ready: int | None) -> None:
        before = waits[lane]
        try:
            if (wait := lane.send(ready)) is before:
                return
            waits[lane] = wait
        except StopIteration:
            wait = {}
            del waits[lane]
        for descriptor in before:
            poller.unregister(descriptor)
        for descriptor, events in wait.items():
            poller.register(descriptor, events)
            owners[descriptor] = lane

    gc.set_threshold(max(gc.get_threshold()[0], _ALLOCATIONS_BETWEEN_COLLECTIONS))
    next_tick = 0.0
    try:
        while waits:
            if (now := time.monotonic()) >= next_tick:
                next_tick = now + TICK_SECONDS
                if cancel.is_set():
                    raise Cancelled
                for lane in list(waits):
                    resume(lane, None)
            elif len(events := poller.poll(TICK_SECONDS * 1000)) == 1:
                resume(owners[events[0][0]], events[0][0])
            else:
                # One event for each lane: it may close and reuse its other descriptors as it goes on.
                for lane, descriptor in {owners[fd]: fd for fd, _ in reversed(events)}.items():
                    resume(lane, descriptor)
    finally:
        for lane in lanes:
            lane.close()
