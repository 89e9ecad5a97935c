"""Notes and progress, on standard error. Safe to use from several threads."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LOG_LINES = 10
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class _Console(Console):
    """A reader that has gone, or a terminal that was closed, must not end a run."""

    def on_broken_pipe(self) -> None:
        self.quiet = True


_console = _Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    console=_console,
    transient=True,
    redirect_stdout=False,
    redirect_stderr=False,
    refresh_per_second=5,
)
_bars_lock = threading.Lock()


def printable(text: str) -> str:
    """Replace control characters, so that text from a model or a file can't drive the terminal."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text)


def note(text: str) -> None:
    try:
        _console.print(printable(text))
    except OSError:
        _console.quiet = True


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar; in a log file the bar is a line now and then."""
    if not _console.is_terminal:
        yield _log_lines(label, total)
        return
    with _bars_lock:
        bar = _bars.add_task(printable(label), total=total)
        with suppress(OSError):
            _bars.start()
    try:
        yield lambda amount: _bars.advance(bar, amount)
    finally:
        with _bars_lock, suppress(OSError):
            _bars.remove_task(bar)
            if not _bars.task_ids:
                _bars.stop()


def _log_lines(label: str, total: int | None) -> Callable[[int], None]:
    done, last = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, last
        done += amount
        if time.monotonic() - last >= _SECONDS_BETWEEN_LOG_LINES:
            last = time.monotonic()
            note(f"{label}: {done:,}" + (f" of {total:,}" if total else ""))

    return advance
