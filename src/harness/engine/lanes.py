"""Decides how many sandboxes a score has, and in which process the rules run for each.

A lane is one sandbox with the games that it plays. A score begins with one, in the harness, and opens more there while
the harness has time to spare. Only a long score whose rules keep the harness busy starts engine processes. The other
lanes then open in those, and the harness's own follow between two batches.

Where a quick controller has a process on every core, each is pinned to its core, with one sandbox. Left alone, the
scheduler keeps parting a worker from its rules, and a step then waits for the other core to wake.
"""

import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from random import Random
from typing import Any, NamedTuple

from harness.console import note
from harness.engine.batch import Batch, BatchPlayer, BatchResult, Entry, Row
from harness.engine.episode import short_hash
from harness.engine.poll import POLLIN, POLLOUT, Polled, poll_loop
from harness.engine.processes import Backlog, EngineProcess, pickled_call
from harness.engine.worker import QUICK_SECONDS
from harness.errors import InvalidAction, PlayfieldError
from harness.problem import Problem
from harness.sandbox._inside.watchdog import SHUTDOWN_SIGNALS
from harness.settings import ControllerSettings
from harness.util.machine import CoreClaims, core_count, memory_mb

_LANES_OF_A_SHORT_SCORE = 4
_BUSY = 0.75
"""A harness that computes for this share of the time would gain nothing by another lane."""
_MEGABYTES_PER_PROCESS = 512
_TRIAL_STEPS = 5
_CHUNK = 64 << 10


def default_workers(settings: ControllerSettings) -> int:
    """Return one more than there are cores, which keeps them busy while workers start and end.

    There are fewer if the memory would run out with each at its cap, since the kernel would then choose what to kill.
    """
    fitting = memory_mb() // (settings.memory_mb + _MEGABYTES_PER_PROCESS)
    return 1 if settings.gpu else min(core_count() + 1, max(_LANES_OF_A_SHORT_SCORE, fitting))


class _Failure(NamedTuple):
    """An error in an engine process, for the harness to raise."""

    error: Exception
    at_error: list[Row]


class Lane:
    """One sandbox, which plays a batch at a time."""

    def __init__(self, player: BatchPlayer) -> None:
        self._player, self.server = player, player.fork_server()
        self.away: tuple[EngineProcess, Connection] | None = None
        """Where its batches are played, unless that is in the harness."""
        self.is_quick = False
        """Whether the controller's decisions took next to no time, in the last batch that the harness played here."""

    def play(self, batch: Batch) -> Polled[BatchResult]:
        if self.away:
            self.server.close()
            process, channel = self.away
            try:
                yield from _send(channel, batch)
                reply = yield from _receive(channel)
            except (EOFError, OSError):
                # A controller can't signal it, but could choose actions that crash a simulator, for a second try.
                if -(status := process.wait()) not in (*SHUTDOWN_SIGNALS, signal.SIGKILL):
                    raise PlayfieldError(
                        f"the game's process ended with status {status}. Mend the game, and resume the run."
                    ) from None
                self.away = None
            else:
                if isinstance(reply, BatchResult):
                    return reply
                self._player.at_error = reply.at_error
                raise reply.error
        result = yield from self._player.play(self.server, batch)
        self.is_quick = result.cpu_seconds < QUICK_SECONDS * sum(row["decisions"] for row in result.rows)
        return result


class Lanes:
    """The lanes of one score, and their engine processes."""

    def __init__(self, player: BatchPlayer) -> None:
        self._player, asked = player, player.settings.workers
        self.count = asked or default_workers(player.settings)
        self._most_in_the_harness = asked or min(self.count, _LANES_OF_A_SHORT_SCORE)
        self._cores = min(self.count, core_count())
        self._affinity, self._claimed = sorted(os.sched_getaffinity(0)), 1
        self._cleanup = ExitStack()
        self._claims = None if asked else self._cleanup.enter_context(closing(CoreClaims()))
        self._lanes: dict[int, Lane] = {}
        self._starting: dict[int, EngineProcess] = {}
        self._taking_turns: list[set[Lane]] = []
        """The lanes of each pinned engine process, which share one sandbox."""
        self._may_spread, self._has_complained = self._cores > 1, False
        self._started, self._seconds_to_load, self._call = 0, 0.0, b""
        self._clocks: tuple[float, float, float] | None = None
        self.first = self._open(0)

    def try_loading(self, seeds: tuple[int, int]) -> Polled[None]:
        began = time.monotonic()
        yield from self._player.try_loading(self.first.server, seeds)
        self._seconds_to_load = time.monotonic() - began
        if self._player.load_failure and self._player.load_failure.is_exposed:
            self._may_spread = False  # Only the harness will know whether a signal was behind it.

    def next_batch(self, lane: Lane, batches: Backlog[Batch]) -> Batch | None:
        """Give a lane a batch, unless it is one of the last, and would wait its turn while another core has none."""
        for together in self._taking_turns:
            if lane in together and len(together) > 1 and not batches.has_more_than(self._cores - 1):
                together.remove(lane)
                return None
        return next(batches, None)

    def spread(self, batches: Backlog[Batch], idle_seconds: float) -> Iterator[Lane]:
        """Take on the lanes and the processes that the work is worth, and yield the new lanes. Call it every tick."""
        has_time_to_spare = self._has_time_to_spare(idle_seconds)
        wanted = batches.processes_worth_having(self._cores, self._seconds_to_load) if self._may_spread else 1
        if wanted > 1 and (cores := self._claims.raise_to(wanted) if self._claims else wanted) > 1:
            if has_time_to_spare:
                self._most_in_the_harness = max(self._most_in_the_harness, min(self.count, cores + 1))
            else:
                # Beside several others, the harness has enough to do with drawing starts and writing rows.
                self._start(cores if cores == self._cores > 2 else cores - 1, batches.peek()[0])
                self._may_spread &= cores < self._cores
                self._claimed = cores
        for index, process in list(self._starting.items()):
            if process.channels[0].poll() and self._is_ready(self._starting.pop(index)):
                for number, channel in zip(self._lanes_of(index), process.channels[1:], strict=True):
                    if number not in self._lanes:
                        yield self._open(number)
                    self._lanes[number].away = process, channel
                if (core := self._assign_core(index)) is not None:
                    self._taking_turns.append({self._lanes[number] for number in self._lanes_of(index)})
                with suppress(OSError):  # Its lanes notice if it has ended.
                    process.channels[0].send(core)
        if has_time_to_spare and not self._starting:
            unopened = [number for number in range(self._most_in_the_harness) if number not in self._lanes]
            if self.first.is_quick and not self._player.settings.workers:
                # It keeps a core busy with one lane, and a second there would only empty the caches.
                del unopened[max(0, self._cores - len(self._lanes)) :]
            yield from map(self._open, unopened[: len(self._lanes)])

    def _has_time_to_spare(self, idle_seconds: float) -> bool:
        """Go by the poll loop, and by the whole process, in which the threads of several tasks take turns."""
        before, self._clocks = self._clocks, (time.monotonic(), time.process_time(), idle_seconds)
        if before is None:
            return False
        elapsed, computing, idle = (now - then for now, then in zip(self._clocks, before, strict=True))
        return max(computing, elapsed - idle) < _BUSY * elapsed

    def close(self) -> None:
        for process in self._starting.values():
            process.close(at_once=True)
        for process, _ in filter(None, (lane.away for lane in self._lanes.values())):
            process.dismiss()  # They all clear up at once, and are then waited for.
        self._cleanup.close()

    def _open(self, number: int) -> Lane:
        self._lanes[number] = lane = Lane(self._player)
        self._cleanup.callback(lane.server.close)
        return lane

    def _assign_core(self, process: int) -> int | None:
        """Return the core to pin an engine process to. There is none unless the score fills all that it may run on."""
        if not (self.first.is_quick and len(self._affinity) == self._cores == self._claimed):
            return None
        if self._started < self._cores:  # The harness plays too, on the last core.
            _run_on(self._affinity[-1:])
            self._cleanup.callback(_run_on, self._affinity)
        return self._affinity[process]

    def _lanes_of(self, process: int) -> list[int]:
        """Return an engine process's share of the lanes. The first processes take those that open last."""
        return [one for one in range(self.count) if (self.count - 1 - one) * self._cores // self.count == process]

    def _start(self, wanted: int, entry: Entry) -> None:
        player = self._player
        try:
            if not self._call:
                rest: Any = replace(player, problem=None)  # type: ignore[arg-type]
                self._call = pickled_call(_serve, player.problem, rest, entry, _trial(player.problem, entry))
            for number in range(self._started, wanted):
                self._starting[number] = EngineProcess(self._call, channels=1 + len(self._lanes_of(number)))
                self._cleanup.callback(self._starting[number].close)
                self._started += 1
        except Exception as error:  # The score can do without them.
            self._stop_spreading(f"{type(error).__name__}: {error}")

    def _is_ready(self, process: EngineProcess) -> bool:
        try:
            complaint = process.channels[0].recv()
        except (EOFError, OSError):
            complaint = f"it ended with status {process.wait()}"
        if complaint:
            self._stop_spreading(complaint)
        return not complaint

    def _stop_spreading(self, reason: str) -> None:
        if not self._has_complained:
            note(f"{self._player.problem.task} goes on with fewer cores, as another process can't play it: {reason}")
        self._may_spread, self._has_complained = False, True


def _run_on(cores: Sequence[int]) -> None:
    """Hold this thread to these cores, unless they have been taken from the job meanwhile."""
    with suppress(OSError):
        os.sched_setaffinity(0, cores)


def _trial(problem: Problem[Any], entry: Entry) -> str:
    """Hash a few random steps. A game that was set up in this process alone may be another game elsewhere."""
    rng, seen = Random(0), [problem.max_steps, problem.objective]
    with closing(problem.new_game(entry.start, entry.noise_seed)) as game, suppress(InvalidAction):
        for _ in range(min(_TRIAL_STEPS, problem.steps_allowed(entry.start))):
            seen.append(step := game.step(game.sample_action(rng)))
            if step[1]:
                break
        seen += [game.observe(), game.metrics()]
    return short_hash(repr(seen))


def _send(channel: Connection, message: object) -> Polled[None]:
    """Send in chunks that fit the socket. Two processes that each blocked in a write would wait for ever."""
    data = pickle.dumps(message)
    for offset in range(0, len(data) + 1, _CHUNK):
        if offset:
            yield from _wait([channel], POLLOUT)
        channel.send_bytes(data[offset : offset + _CHUNK])


def _receive(channel: Connection) -> Polled[Any]:
    chunks: list[bytes] = []
    while not chunks or len(chunks[-1]) == _CHUNK:
        yield from _wait([channel], POLLIN)
        chunks.append(channel.recv_bytes())
    return pickle.loads(b"".join(chunks))


def _wait(channels: Sequence[Connection], event: int) -> Polled[Connection]:
    """Return the first of these channels that is ready."""
    by_descriptor = {channel.fileno(): channel for channel in channels}
    wait = dict.fromkeys(by_descriptor, event)
    while (ready := (yield wait)) is None:
        pass
    return by_descriptor[ready]


def _serve(channels: Sequence[Connection], problem: Problem[Any], rest: BatchPlayer, entry: Entry, trial: str) -> None:
    """In an engine process: say on the first channel if it is ready, hear its core, and run a lane on each other."""
    (first, *others), player = channels, replace(rest, problem=problem)
    try:
        complaint = None if _trial(problem, entry) == trial else "the game goes differently there."
    except Exception as error:
        complaint = str(error) or repr(error)
    first.send(complaint)
    if complaint:
        return
    groups = [[channel] for channel in others]
    if (core := first.recv()) is not None:
        _run_on([core])
        groups = [others]  # A second sandbox on the core would only empty its caches.
    # Waiting on the first channel ends the loop as soon as the harness closes it.
    poll_loop([_receive(first), *(_serve_lanes(player, group) for group in groups)], threading.Event())


def _serve_lanes(player: BatchPlayer, channels: list[Connection]) -> Polled[None]:
    """Play the batches of these lanes in turn, on one sandbox."""
    with closing(player.fork_server()) as server:
        while True:
            channel = yield from _wait(channels, POLLIN)
            channels = [*(other for other in channels if other is not channel), channel]
            batch = yield from _receive(channel)
            reply: BatchResult | _Failure
            try:
                reply = yield from player.play(server, batch)
            except Exception as error:
                reply = _Failure(_portable(error), player.at_error)
            yield from _send(channel, reply)


def _portable(error: Exception) -> Exception:
    """Return an error as the harness can unpickle it, with its traceback as a note."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note("".join(traceback.format_exception(error)))
    return copy
