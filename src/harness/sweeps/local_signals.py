"""Ends the jobs of submitit's local executor in good order.

Each job is a controller and its worker. On SIGINT a controller prints a traceback, and kills its worker a second
later; SIGTERM it only passes on. So both start with SIGINT blocked, and the worker alone takes it up again.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SECONDS_BETWEEN_SIGNALS = 0.2


@contextmanager
def shielding_children() -> Iterator[None]:
    """Another thread must be running, through which the signal still reaches this process."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def heeding_interrupts() -> Iterator[None]:
    """In a local worker: the first signal is an interrupt. The terminal and the sweep may both send one."""
    has_come = False

    def interrupt(*_: object) -> None:
        nonlocal has_come
        if not has_come:
            has_come = True
            raise KeyboardInterrupt

    try:
        if os.environ.get("SUBMITIT_EXECUTOR") == "local":
            signal.signal(signal.SIGTERM, interrupt)
            if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                signal.signal(signal.SIGINT, interrupt)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        yield
    finally:
        has_come = True


def end_local_jobs(handles: list[Any]) -> None:
    """Again and again, as a worker that is still starting passes the signal over."""
    while running := [handle for handle in handles if not handle.done()]:
        for handle in running:
            os.kill(int(handle.job_id), signal.SIGTERM)  # Its controller's id, which is ours until `done` reaps it.
        time.sleep(_SECONDS_BETWEEN_SIGNALS)
