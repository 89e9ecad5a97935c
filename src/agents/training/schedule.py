"""Fits the number of a learner's updates to the time limit. This module imports without JAX."""

from collections import deque
from statistics import median

_TIMED_UPDATES, _FEWEST_TIMED_UPDATES = 15, 2


class Schedule:
    """The number of updates that both the plan and the time limit allow, and the share of them that is done.

    As long as all the planned updates fit, the share is exactly `number / planned`, whatever the machine's speed.
    """

    def __init__(self, planned: int) -> None:
        self.planned = self.updates = planned
        # The update at which `updates` last changed, and the progress there.
        self._fitted_at, self._progress_then = 0, 0.0
        self._durations: deque[float] = deque(maxlen=_TIMED_UPDATES)
        self._last_seconds_left: float | None = None
        self._is_warm = False

    def progress(self, number: int) -> float:
        """Return the share of training that lies before this update. It is 1 after the last."""
        share_of_rest = (number - self._fitted_at) / max(1, self.updates - self._fitted_at)
        return self._progress_then + (1 - self._progress_then) * share_of_rest

    def fit(self, number: int, seconds_left: float | None, paused_share: float = 0.0) -> None:
        """Fit the updates from this one on into the time that is left. Call it at the start of each update.

        `paused_share` is the share of the time that goes on pauses which only a few updates make, as for labelling.
        """
        if seconds_left is None:
            updates = self.planned
        else:
            self._time_last_update(seconds_left)
            if len(self._durations) < _FEWEST_TIMED_UPDATES:
                return
            # The median is not moved by the few updates that a checkpoint or a submission followed.
            seconds = max(median(self._durations), 1e-6)
            updates = min(self.planned, number + max(1, int((1 - paused_share) * seconds_left / seconds)))
        if updates != self.updates:
            # The rest of the progress is divided among the rest of the updates, so it never goes backwards.
            self._progress_then, self._fitted_at, self.updates = self.progress(number), number, updates

    def state(self) -> list[float]:
        """Return what a checkpoint keeps. The speed is measured again after a resume."""
        return [self.updates, self._fitted_at, self._progress_then]

    def restore(self, state: list[float]) -> None:
        self.updates, self._fitted_at, self._progress_then = int(state[0]), int(state[1]), state[2]

    def _time_last_update(self, seconds_left: float) -> None:
        if self._last_seconds_left is not None:
            if self._is_warm:  # The first update compiles.
                self._durations.append(self._last_seconds_left - seconds_left)
            self._is_warm = True
        self._last_seconds_left = seconds_left
