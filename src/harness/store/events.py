"""A task's append-only log."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.store.files import Damaged, check_format

FORMAT = 1
EVENTS = "events.jsonl"
_NEEDED_TO_RESUME = ("frozen", "stop")
"""These must reach the disk before what follows from them does, or a power cut would cost the run."""


class EventLog:
    def __init__(self, path: Path, conceal: Callable[[Any], Any] = lambda fields: fields) -> None:
        self._path, self._conceal = path, conceal
        self._lock = threading.Lock()

    def record(self, kind: str, /, **fields: Any) -> None:
        line = json.dumps({"format": FORMAT, "time": round(time.time(), 3), "type": kind, **self._conceal(fields)})
        if "NaN" in line or "Infinity" in line:  # JSON has no such numbers, so they become null.
            line = json.dumps(json.loads(line, parse_constant=lambda _: None))
        with self._lock:
            try:
                with self._path.open("a") as file:
                    file.write(line + "\n")
                    if kind in _NEEDED_TO_RESUME:
                        file.flush()
                        os.fsync(file.fileno())
            except OSError:
                # A full disk takes half a line, which the next one would turn into damage.
                with suppress(OSError):
                    drop_torn_line(self._path)
                raise


def drop_torn_line(path: Path) -> None:
    """Cut a file back to its last whole line, so that more can be appended."""
    with path.open("r+b") as file:
        end = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(0, end - (1 << 16)))
            if (newline := file.read(end - start).rfind(b"\n")) >= 0:
                end = start + newline + 1
                break
            end = start
        file.truncate(end)


def read_events(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the whole lines of a log. A last line that a kill tore is passed over."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                event = json.loads(line)
            except (ValueError, RecursionError) as error:
                if line.endswith(b"\n"):
                    raise Damaged(f"{path.name}:{number} is not JSON") from error
            else:
                check_format(event, f"{path}:{number}", FORMAT)
                yield event
