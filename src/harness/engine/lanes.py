"""Drives several sandboxes from one thread.

A lane is a generator that yields whenever it would block. One thread means that problems need no
locks, and costs far less per step than threads or asyncio do.
"""

import select
import threading
import time
from collections.abc import Generator, Sequence
from typing import TypeAlias, TypeVar

from harness.errors import Cancelled

TICK_SECONDS = 0.05

T = TypeVar("T")
Wait: TypeAlias = dict[int, int]
"""The poll events awaited on each descriptor."""
Steps: TypeAlias = Generator[Wait, list[int], T]
"""Work that is resumed with its ready descriptors, or with none once every tick."""


class _Lane:
    __slots__ = ("steps", "wait")

    def __init__(self, steps: Steps[None]) -> None:
        self.steps = steps
        self.wait: Wait = {}


def drive(work: Sequence[Steps[None]], cancel: threading.Event) -> None:
    poller = select.poll()
    lanes = [_Lane(steps) for steps in work]

    def resume(lane: _Lane, ready: list[int] | None) -> None:
        nonlocal lanes
        try:
            wait = lane.steps.send(ready)  # type: ignore[arg-type]  # None starts a generator.
        except StopIteration:
            wait = {}
            lanes = [other for other in lanes if other is not lane]
        if wait is not lane.wait:
            for descriptor in lane.wait:
                poller.unregister(descriptor)
            for descriptor, events in wait.items():
                poller.register(descriptor, events)
            lane.wait = wait

    try:
        for lane in lanes:
            resume(lane, None)
        next_tick = 0.0
        while lanes:
            events = poller.poll(TICK_SECONDS * 1000)
            if tick := (now := time.monotonic()) >= next_tick:
                next_tick = now + TICK_SECONDS
                if cancel.is_set():
                    raise Cancelled
            for lane in lanes:
                if (ready := [descriptor for descriptor, _ in events if descriptor in lane.wait]) or tick:
                    resume(lane, ready)
    finally:
        for steps in work:
            steps.close()
