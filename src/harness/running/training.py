"""Serves `train`, and nothing else, to whoever explores or trains."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

from harness.engine.episode import Episode
from harness.problem import Json, Problem
from harness.running.history import History
from harness.settings import RunSettings, step_limit
from harness.splits.splitting import Splits


def bulk_start(splits: Splits, seed: int, draw: int, number: int) -> Json:
    """One of the starts that a `served_starts` event stands for."""
    return splits.training_start("many", seed, draw, number).start


class Training:
    def __init__(
        self,
        problem: Problem[Any],
        splits: Splits,
        settings: RunSettings,
        record: Callable[..., None],
        history: History | None = None,
    ) -> None:
        history = history or History()
        self.problem, self._splits, self._seed, self._record = problem, splits, settings.seed, record
        self._step_limit = step_limit(problem.max_steps, settings, scored=False)
        self._episode_numbers, self._draws = count(history.episodes_served), history.draws
        self._explored: Counter[str] = Counter(history.explored)
        self._in_play: dict[int, Mapping[str, float]] = {}
        self._lock = threading.Lock()

    def episode(self, seed: int | None = None) -> Episode:
        """A new game on the start that a seed names, or else on the run's next."""
        labels = self._labels(seed)
        draw = self._splits.training_start(*labels)
        number = next(self._episode_numbers)
        self._record("served", episode=number, seed=seed, start=draw.start, origin=draw.origin)
        return Episode(self.problem, draw.start, self._splits.noise_seed(*labels), self._step_limit, number)

    def starts(self, wanted: int, draw: int | None = None) -> list[Json]:
        """The run's next starts, or those of a numbered draw, with replacement."""
        first = self._next_draw() if draw is None else draw
        self._record("served_starts", draw=first, count=wanted)
        return [bulk_start(self._splits, self._seed, first, number) for number in range(wanted)]

    def count_play(self, episode: Episode) -> None:
        """Count what an open episode has played so far. Scripts seldom close theirs, and a kill must not forgive it."""
        if episode.actions:
            metrics = dict(episode.game.metrics())
            with self._lock:
                self._in_play[episode.index] = metrics

    def retire(self, episode: Episode) -> None:
        """Close an explored episode. What was counted of it stands."""
        with self._lock:
            self._explored.update(self._in_play.pop(episode.index, {}))
        episode.game.close()

    def add_play(self, metrics: Mapping[str, float]) -> None:
        with self._lock:
            self._explored.update(metrics)

    def explored(self) -> dict[str, float]:
        """The sums of the problem's metrics over the episodes that were explored or scored so far."""
        with self._lock:
            sums = self._explored.copy()
            for metrics in self._in_play.values():
                sums.update(metrics)
        return dict(sorted(sums.items()))

    def progress(self) -> dict[str, Any]:
        """What a resumed task needs, beside the log."""
        return {"draws": self._draws, "explored": self.explored()}

    def _next_draw(self) -> int:
        with self._lock:
            self._draws += 1
            return self._draws - 1

    def _labels(self, seed: int | None) -> tuple[str | int, ...]:
        return ("seed", seed) if seed is not None else ("next", self._seed, self._next_draw())
