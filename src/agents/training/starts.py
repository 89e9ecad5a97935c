"""Renews a learner's starts without making it wait for a slow generator. This module imports without JAX."""

from typing import Any

from harness import Json, TrainingJob

PATIENCE_SECONDS = 2.0
"""A learner waits this long for starts that are due, so that a run is repeatable wherever they come quickly."""


class RenewedStarts:
    """Gives `count` new starts after `every` updates. Draw 0 is the learner's own, and the next is made meanwhile."""

    def __init__(self, job: TrainingJob[Any], count: int, every: int | None = None) -> None:
        self._job, self._count, self._every = job, count, every
        self._next_draw: int | None = None
        self._is_late = False

    def renewed(self, number: int) -> list[Json] | None:
        """Return the starts to use from this update on, or None to keep those in use."""
        if self._every is None:
            return None
        job, due = self._job, number // self._every
        if self._next_draw is None:  # This process's first update, perhaps of a resumed run.
            starts = job.training_starts(self._count, due) if due else None
        elif due < self._next_draw or (starts := self.if_ready(self._next_draw)) is None:
            return None
        self._next_draw = due + 1
        job.poll_training_starts(self._count, self._next_draw)
        return starts

    def if_ready(self, draw: int) -> list[Json] | None:
        """Return a draw that is due, or None if it is late."""
        starts = self._job.poll_training_starts(self._count, draw, 0 if self._is_late else PATIENCE_SECONDS)
        if starts is None and not self._is_late:
            self._is_late = True
            self._job.note(
                "new starts come more slowly than they are due, so training goes on with the old ones until they do. "
                "Such a run cannot be repeated bit for bit."
            )
        return starts
