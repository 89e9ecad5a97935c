"""Plays a list of starts with one controller, on several sandboxes, and delivers the rows in order."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from harness.engine.episode import Episode
from harness.engine.lanes import Steps, drive
from harness.engine.segment import Segment
from harness.engine.worker import Ending, Fault, Station
from harness.errors import SandboxError
from harness.problem import Json, Problem
from harness.sandbox.policy import Backend, Caps
from harness.settings import ControllerSettings
from harness.splits.pools import Draw
from harness.store.snapshot import Snapshot

_ATTEMPTS = 3
_MOST_ROWS_WAITING = 4096  # Bounds memory while one slow episode holds up the ones behind it.

T = TypeVar("T")
Row = dict[str, Json]
_Job = list[tuple[int, Draw]]


@dataclass(frozen=True)
class Rules:
    """How the episodes of one score are set up."""

    problem: Problem[Any]
    step_limit: int
    noise_seed: Callable[[Draw], int]
    controller_seed: Callable[[int], int]


def default_workers() -> int:
    """One more than there are cores keeps them busy while workers are forked and cleared away."""
    return min(4, len(os.sched_getaffinity(0)) + 1)


class Playing:
    def __init__(self, rules: Rules, settings: ControllerSettings, backend: Backend, snapshot: Snapshot) -> None:
        self._rules, self._settings = rules, settings
        caps = Caps(settings.memory_mb, settings.max_processes, file_mb=settings.memory_mb)
        workers = settings.workers or (1 if settings.gpu else default_workers())
        self._stations = [
            Station(backend, snapshot, caps, settings.seconds_to_load, gpu=settings.gpu, options=settings.options)
            for _ in range(workers)
        ]
        self._played: dict[int, Row] = {}
        self._cannot_load: Ending | None = None
        self._waiting: dict[int, tuple[Draw, Row]] = {}
        self._delivered = 0
        self.method = "act"
        self.cpu_seconds = 0.0

    def play(
        self,
        draws: Iterator[Draw],
        deliver: Callable[[Draw, Row], None],
        cancel: threading.Event,
        played: Sequence[Row] = (),
    ) -> None:
        """`played` has the first rows, from a scoring that was interrupted. They stand, and are delivered again."""
        self._played = dict(enumerate(played))
        with ExitStack() as cleanup:
            for station in self._stations:
                cleanup.callback(station.close)
            drive([self._try_loading(self._stations[0])], cancel)
            numbered = enumerate(draws)
            size = self._settings.batch_size if self.method == "act_batch" else 1
            jobs = iter(lambda: list(islice(numbered, size)), [])
            drive([self._lane(station, jobs, deliver) for station in self._stations], cancel)

    def _try_loading(self, station: Station) -> Steps[None]:
        """Find out which method the controller has, and whether loading it ever ends."""

        def load(seed: int) -> Steps[Ending]:
            with closing((yield from station.new_worker(seed))) as worker:
                try:
                    self.method = "act_batch" if "act_batch" in (yield from worker.loaded()) else "act"
                except Fault as fault:
                    return (yield from worker.finish(fault))
                return (yield from worker.finish(None))

        endings = []
        for attempt in (-1, -2):
            endings.append((yield from _retrying(station, load, self._rules.controller_seed(attempt))))
            if endings[-1].fault is None:
                return
        # Loading sees no episode, so waiting out the allowance for each one would tell nothing more.
        if all(ending.fault and ending.fault.outcome == "timeout" for ending in endings):
            self._cannot_load = endings[-1]

    def _lane(self, station: Station, jobs: Iterator[_Job], deliver: Callable[[Draw, Row], None]) -> Steps[None]:
        def play(job: _Job) -> Steps[_Job]:
            return self._play(station, job)

        for job in jobs:
            if job[-1][0] in self._played:
                self._waiting |= {index: (draw, {}) for index, draw in job}
            else:  # A batch that was cut short is played whole, so that its other episodes get the same company.
                for unfinished in (yield from _retrying(station, play, job)):
                    yield from _retrying(station, play, [unfinished])
            while self._delivered in self._waiting:
                draw, row = self._waiting.pop(self._delivered)
                deliver(draw, self._played.pop(self._delivered, row))
                self._delivered += 1
            while len(self._waiting) > _MOST_ROWS_WAITING:
                yield {}

    def _play(self, station: Station, job: _Job) -> Steps[_Job]:
        """Play one segment and keep its rows. Return the episodes that must be played again singly."""
        rules = self._rules
        episodes = [Episode(rules.problem, draw.start, rules.noise_seed(draw), rules.step_limit, i) for i, draw in job]
        try:
            seconds = self._settings.seconds_per_episode * len(job)
            segment = Segment(episodes, rules.controller_seed(job[0][0]), seconds)
            ending = self._cannot_load or (yield from segment.play(station))
            self.cpu_seconds += 0 if self._cannot_load else ending.cpu_seconds
            again: set[int] = set()
            if ending.fault and len(job) > 1:
                # A cap that was found broken only at the end can't be pinned on any one episode.
                again = {episode.index for episode in segment.playing or episodes}
            output = ending.output
            for (index, draw), episode in zip(job, episodes, strict=True):
                if index not in again:
                    fault = (ending.fault if len(job) == 1 else None) or segment.faults.get(index)
                    self._waiting[index] = draw, _row(episode, draw, fault, output)
                    output = ""
            return [(index, draw) for index, draw in job if index in again]
        finally:
            for episode in episodes:
                episode.game.close()


def _retrying(station: Station, attempt: Callable[[T], Steps[Any]], argument: T) -> Steps[Any]:
    """A sandbox that breaks down is our fault: start another, and never score the loss."""
    for failures in range(1, _ATTEMPTS):
        try:
            return (yield from attempt(argument))
        except SandboxError:
            station.close()
            if failures == _ATTEMPTS - 1:
                station.stop_preloading()
    return (yield from attempt(argument))


def _row(episode: Episode, draw: Draw, fault: Fault | None, output: str) -> Row:
    extras = {
        "plans": episode.plans,
        "stopped": episode.stopped,
        "origin": draw.origin,
        "notes": episode.notes,
        "error": fault and fault.message,
        "output": output,
    }
    return episode.record(fault.outcome if fault else None) | {name: value for name, value in extras.items() if value}
