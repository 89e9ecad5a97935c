"""Works side by side, and stops in good order."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait

from harness.terminal import note


def side_by_side(jobs: Iterable[Callable[[], None]], width: int, cancel: threading.Event) -> None:
    """Ctrl-C sets `cancel`, and the jobs are waited for. So does a scheduler's signal, whose exception then goes on."""
    futures = []
    with ThreadPoolExecutor(width) as pool:
        try:
            for job in jobs:
                futures.append(pool.submit(job))
            wait(futures)
        except BaseException as error:
            cancel.set()
            note("Interrupted: stopping. Interrupt again to leave at once.")
            try:
                wait(futures)
            except KeyboardInterrupt:
                os._exit(1)  # The sandboxes end with us.
            if not isinstance(error, KeyboardInterrupt):
                raise
    for future in futures:
        future.result()
