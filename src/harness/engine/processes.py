"""Engine processes, which run a problem's rules on further cores. They are trusted, and outside every sandbox.

Each is a new interpreter, since a fork would inherit the locks of the harness's threads and the handles of its
simulators. That takes a second or so, and therefore work begins in the harness, and spreads only if it lasts.
"""

import ctypes
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NoReturn, TypeVar

from harness.errors import PlayfieldError
from harness.problem import Problem
from harness.settings import ProblemSettings
from harness.util.machine import core_count, memory_mb

SECONDS_WORTH_A_PROCESS = 1.5
"""One more process is started for this much work that is waiting."""
_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_OF_A_LOOK = 0.002  # The sandboxes wait meanwhile.
_MOST_LOOKED_AHEAD = 1024
_SECONDS_TO_EXIT = 3
_PR_SET_PDEATHSIG = 1
_START = f"""
import gc, pickle, sys
gc.set_threshold(20_000)  # Imports make many objects, and next to no garbage.
sys.path[:] = pickle.load(sys.stdin.buffer)
from {__name__} import main
main()
"""

T = TypeVar("T")
R = TypeVar("R")


class Backlog(Iterator[T]):
    """An iterator over pieces of work, which tells how many processes they are worth.

    It looks ahead to count them, or goes by `expected`, the most that there can be, until it has seen their end.
    """

    def __init__(self, pieces: Iterable[T], expected: int = 0) -> None:
        self._pieces, self._expected, self._began = iter(pieces), expected, time.monotonic()
        self._ahead: deque[T] = deque()
        self._error: Exception | None = None
        self._fetched, self._seconds_fetching = 0, 0.0
        self._next_look, self._last_worth = self._began + _SECONDS_BETWEEN_LOOKS, 1
        self._last_progress = self._began, 0
        self.done = 0
        """The number of pieces that are finished. Whoever takes them keeps it."""

    def __next__(self) -> T:
        self.look_ahead(1)
        if self._error and not self._ahead:
            raise self._error
        return self._ahead.popleft()

    def peek(self) -> T:
        """Return the next piece, which `processes_worth_having` has found to be there."""
        return self._ahead[0]

    def has_more_than(self, count: int) -> bool:
        self.look_ahead(count + 1)
        return len(self._ahead) > count

    def take(self, most: int) -> list[T]:
        """Return up to this many pieces. An error in getting one is left for `next` to raise."""
        self.look_ahead(most)
        return [*islice(self, min(most, len(self._ahead)))]

    def look_ahead(self, count: int, seconds: float = math.inf) -> None:
        """Fetch pieces until this many are at hand, or the time is up."""
        began = now = time.monotonic()
        while len(self._ahead) < count and not self._error and now - began < seconds:
            try:
                self._ahead.append(next(self._pieces))
                self._fetched += 1
            except Exception as error:  # The end too.
                self._error = error
            now = time.monotonic()
        self._seconds_fetching += now - began

    def pieces_in(self, seconds: float) -> int:
        """Return how many pieces take this long at the pace so far, and at least one."""
        return max(1, math.ceil(seconds * max(1, self.done) / max(1e-3, time.monotonic() - self._began)))

    def processes_worth_having(self, most: int, extra_seconds: float = 0.0) -> int:
        """Return a number from 1 to `most`. `extra_seconds` is what a process needs to start, besides the usual.

        It is 1 between the looks that are taken a few times a second. Each goes by the latest pace, and two in a row
        must agree, since one slow piece may only have had to import a solver.
        """
        if (now := time.monotonic()) < self._next_look:
            return 1
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        now -= self._seconds_fetching  # That can be slow, and is no work that another process could share.
        then, done_then = self._last_progress
        if self.done > done_then:
            self._last_progress = now, self.done
        each = math.ceil(
            (SECONDS_WORTH_A_PROCESS + extra_seconds) * max(1, self.done - done_then) / max(1e-3, now - then)
        )
        self.look_ahead(min(each * (most - 1), _MOST_LOOKED_AHEAD), _SECONDS_OF_A_LOOK if self._expected else math.inf)
        waiting = len(self._ahead) + (0 if self._error else max(0, self._expected - self._fetched))
        is_endless = not self._expected and waiting >= _MOST_LOOKED_AHEAD
        worth = most if is_endless else min(most, 1 + waiting // each)
        before, self._last_worth = self._last_worth, worth
        return min(before, worth)


class _MadeAgain:
    """Stands for a problem that can't be pickled. It is unpickled as a new one with the same settings and rules."""

    def __init__(self, problem: Problem[Any]) -> None:
        self._arguments = (type(problem), problem.settings, problem.task, problem.rules_version)
        self._engine = problem.engine_versions()

    def __reduce__(self) -> tuple[Any, ...]:
        return _make, (*self._arguments, self._engine)


def _make(
    kind: type[Problem[Any]], settings: ProblemSettings, task: str, rules_version: int, engine: Mapping[str, str]
) -> Problem[Any]:
    return kind(settings, task).as_recorded(rules_version, engine)


def pickled_call(serve: Callable[..., None], problem: Problem[Any], *arguments: Any) -> bytes:
    """Return what an engine process needs to call `serve(channels, problem, *arguments)`."""
    try:
        return pickle.dumps((serve, problem, *arguments))
    except Exception:  # Pickling raises errors of many kinds.
        return pickle.dumps((serve, _MadeAgain(problem), *arguments))


class EngineProcess:
    """A process that runs a `pickled_call`. It ends when its channels close, and with the thread that started it."""

    def __init__(self, call: bytes, channels: int) -> None:
        with ExitStack() as theirs, tempfile.TemporaryFile() as stdin:  # A pipe would make us wait for its imports.
            pairs = [Pipe() for _ in range(channels)]
            descriptors = [theirs.enter_context(end).fileno() for _, end in pairs]
            self.channels: Sequence[Connection] = [end for end, _ in pairs]
            stdin.write(pickle.dumps(sys.path) + call)
            stdin.seek(0)
            # Standard output is for results, and Ctrl-C is for the harness to act on.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(os.getpid()), *map(str, descriptors)],
                stdin=stdin,
                stdout=2,
                pass_fds=descriptors,
                start_new_session=True,
            )

    def dismiss(self) -> None:
        """Tell the process to clear up and end."""
        for channel in self.channels:
            channel.close()

    def wait(self, seconds: float = _SECONDS_TO_EXIT) -> int:
        """Return the exit status of the process, which is killed unless it ends in time."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._process.kill()
        return self._process.wait()

    def close(self, *, at_once: bool = False) -> None:
        self.dismiss()
        self.wait(0 if at_once else _SECONDS_TO_EXIT)


def map_on_cores(function: Callable[[T], R], pieces: Sequence[T], megabytes: int) -> Iterator[tuple[T, R]]:
    """Yield each piece with `function`'s result, in any order, from a process on each core.

    Everything is pickled, so this is for trusted work in pieces of a second or more. `megabytes` is what one process
    needs. Unlike those of a `ProcessPoolExecutor`, the processes end with their parent, however it ends.
    """
    count, waiting = min(core_count(), len(pieces) // 2, memory_mb() // (2 * megabytes)), deque(pieces)
    if count < 2:
        yield from ((piece, function(piece)) for piece in pieces)
        return
    with ExitStack() as processes:
        busy: dict[Any, T] = {}

        def assign(channel: Connection) -> None:
            if waiting:
                busy[channel] = waiting.popleft()
                channel.send(busy[channel])

        try:
            for _ in range(count):
                process = EngineProcess(pickle.dumps((_serve_calls, function)), channels=1)
                processes.callback(process.close, at_once=True)
                assign(process.channels[0])
            while busy:
                channel: Any = wait(busy)[0]
                if isinstance(reply := channel.recv(), str):
                    raise PlayfieldError(f"a process that shared the work failed: {reply}")
                piece = busy.pop(channel)
                assign(channel)
                yield piece, reply[0]
        except (EOFError, ConnectionError):
            raise PlayfieldError("a process that shared the work was killed. Free some memory, and resume.") from None


def _serve_calls(channels: Sequence[Connection], function: Callable[[Any], Any]) -> None:
    """In an engine process: answer each piece with its result in a tuple, or with an error as a string."""
    while True:
        piece = channels[0].recv()
        try:
            reply = (function(piece),)
        except Exception as error:
            channels[0].send(f"{type(error).__name__}: {error}")
        else:
            channels[0].send(reply)


def main() -> NoReturn:
    """Run as an engine process. If the call can't be unpickled, the first channel gets the reason as a string."""
    harness, *descriptors = map(int, sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":  # A game that is deep in a step would not notice that its channels have closed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    channels = [Connection(descriptor) for descriptor in descriptors]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    with suppress(EOFError, ConnectionError):
        if os.getppid() == harness:
            try:
                serve, *arguments = pickle.load(sys.stdin.buffer)
            except Exception as error:
                channels[0].send(f"{type(error).__name__}: {error}")
            else:
                serve(channels, *arguments)
    sys.stdout.flush()
    os._exit(0)
