"""Plays a list of starts with one controller, on several sandboxes and cores, and delivers the rows in order."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from harness.engine.batch import Batch, BatchPlayer, BatchResult, Entry
from harness.engine.batch import Row as Row
from harness.engine.episode import Episode
from harness.engine.lanes import Lane, Lanes
from harness.engine.poll import Polled, poll_loop
from harness.engine.processes import Backlog
from harness.engine.snapshot import Snapshot
from harness.engine.worker import SIGNAL_GRACE_SECONDS, SignalCanary
from harness.errors import InvalidAction
from harness.problem import Problem
from harness.sandbox.policy import Backend
from harness.settings import ControllerSettings
from harness.splits.pools import Draw

_MOST_ROWS_WAITING = 4096  # Bounds memory while one slow episode holds up the ones behind it.
_BATCHES_WAITING_PER_LANE = 4
_SECONDS_TO_START_A_SANDBOX = 0.1


@dataclass(frozen=True)
class EpisodeSetup:
    """How the episodes of one score are set up."""

    problem: Problem[Any]
    step_limit: int
    noise_seed: Callable[[Draw], int]
    controller_seed: Callable[[int], int]
    """The seed of the controller's generators, by the episode's index."""

    def replay_steps(self, played: Sequence[Row]) -> None:
        """Play the actions of `Evaluator.at_error` again. A game that has not been mended raises its error again."""
        for row in played:
            episode = Episode(self.problem, row["start"], row["noise_seed"], self.step_limit, 0)
            with closing(episode.game), suppress(InvalidAction):
                for action in row["actions"]:
                    if not episode.done:
                        episode.step(action)
                        episode.observe(arrays=True)
                episode.record(None)


class Evaluator:
    """Evaluates one frozen controller."""

    def __init__(
        self,
        setup: EpisodeSetup,
        settings: ControllerSettings,
        backend: Backend,
        snapshot: Snapshot,
        *,
        is_final: bool = True,
        episodes_wanted: int = 0,
    ) -> None:
        """A call that only another back end allows stops a final score with `UnsupportedCall`.

        In any other score it is a crash, whose message tells the agent what to change. `episodes_wanted` only helps to
        choose the number of processes.
        """
        self._setup, self._episodes_wanted = setup, episodes_wanted
        self._player = BatchPlayer(setup.problem, setup.step_limit, settings, backend, snapshot, is_final)
        self._recovered: dict[int, Row] = {}
        self._draws: dict[int, Draw] = {}
        self._waiting: dict[int, Row] = {}
        self._delivered = 0
        self.cpu_seconds = 0.0

    @property
    def method(self) -> str:
        """The controller's method that plays."""
        return self._player.method

    @property
    def at_error(self) -> list[Row]:
        """After `play` has raised, the start, noise seed and actions of each episode that the error interrupted."""
        return self._player.at_error

    def play(
        self,
        draws: Iterator[Draw],
        deliver: Callable[[Draw, Row], None],
        cancel: threading.Event,
        played: Sequence[Row] = (),
    ) -> None:
        """Play every draw, and pass the rows to `deliver` in order.

        `played` has the first rows, from a scoring that was interrupted. They stand, and are delivered again.
        """
        self._recovered, self._deliver = dict(enumerate(played)), deliver
        player, seed_of = self._player, self._setup.controller_seed
        with ExitStack() as cleanup:
            self._canary = cleanup.enter_context(closing(SignalCanary()))
            self._lanes = lanes = cleanup.enter_context(closing(Lanes(player)))
            draws = Backlog(draws)
            poll_loop([lanes.try_loading((seed_of(-1), seed_of(-2))), _draw_ahead(draws)], cancel)
            size = player.settings.batch_size if self.method == "act_batch" else 1
            self._most_waiting = max(_MOST_ROWS_WAITING, _BATCHES_WAITING_PER_LANE * lanes.count * size)
            batches = Backlog(self._batches(draws, size), math.ceil(max(0, self._episodes_wanted - len(played)) / size))
            poll_loop(
                [self._play_on(lanes.first, batches)],
                cancel,
                more=lambda idle: [self._play_on(lane, batches) for lane in lanes.spread(batches, idle)],
            )

    def _batches(self, draws: Iterator[Draw], size: int) -> Iterator[Batch]:
        """Yield the batches to play. One that was interrupted is played whole, as its episodes affect each other."""
        setup, numbered = self._setup, enumerate(draws)
        while taken := dict(islice(numbered, size)):
            self._draws |= taken
            if max(taken) in self._recovered:
                self._deliver_in_turn({index: self._recovered.pop(index) for index in taken})
            else:
                yield [
                    Entry(index, draw.start, draw.origin, setup.noise_seed(draw), setup.controller_seed(index))
                    for index, draw in taken.items()
                ]

    def _play_on(self, lane: Lane, batches: Backlog[Batch]) -> Polled[None]:
        """Play batches on one sandbox until none is left.

        At a shutdown every process is signalled, in any order, so a worker can die before the harness hears of it.
        A result that a signal could have changed is therefore held back for a grace period. If the harness is ended
        meanwhile, it was never written. If only the canary is, the batch is played again.
        """
        held: deque[tuple[Batch, BatchResult]] = deque()
        while True:
            signalled_at, now = self._canary.signalled_at(), time.monotonic()
            oldest = held[0][1] if held else None
            if oldest and signalled_at > oldest.began - SIGNAL_GRACE_SECONDS:
                if now <= signalled_at + SIGNAL_GRACE_SECONDS:
                    yield {}  # Other processes may still be getting the signal.
                else:
                    if self._player.load_failure and self._player.load_failure.is_exposed:
                        self._player.load_failure = None
                    held[0] = held[0][0], (yield from lane.play(held[0][0]))
            elif oldest and (not oldest.is_exposed or now > oldest.ended + SIGNAL_GRACE_SECONDS):
                self._accept(held.popleft()[1])
            elif len(self._waiting) > self._most_waiting:
                yield {}
            elif batch := self._lanes.next_batch(lane, batches):
                result = yield from lane.play(batch)
                batches.done += 1
                if result.is_exposed:
                    held.append((batch, result))
                else:
                    self._accept(result)
            elif any(result.has_fault for _, result in held):
                yield {}
            elif held:
                self._accept(held.popleft()[1])
            else:
                return

    def _accept(self, result: BatchResult) -> None:
        """Make a result final."""
        self.cpu_seconds += result.cpu_seconds
        self._deliver_in_turn({row["index"]: self._recovered.pop(row["index"], row) for row in result.rows})

    def _deliver_in_turn(self, rows: dict[int, Row]) -> None:
        """Take rows by their index, and deliver those whose turn has come."""
        self._waiting |= rows
        while self._delivered in self._waiting:
            self._deliver(self._draws.pop(self._delivered), self._waiting.pop(self._delivered))
            self._delivered += 1


def _draw_ahead(draws: Backlog[Draw]) -> Polled[None]:
    """Use the time in which the first sandbox starts."""
    draws.look_ahead(_MOST_ROWS_WAITING, _SECONDS_TO_START_A_SANDBOX)
    yield from ()
