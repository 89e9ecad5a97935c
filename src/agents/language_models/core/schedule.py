"""Fits a stage to its updates and to the time that is left, from the pace measured so far."""

from dataclasses import dataclass
from math import inf

from .settings import Stage

UPDATES_WITHOUT_A_LIMIT = 200
_MEMORY = 20
_SHARE_FOR_VALIDATIONS = 0.25


@dataclass
class Schedule:
    """Plain data, so that a checkpoint can hold it."""

    most_updates: int | None
    seconds_for_later: float
    """Kept for the stages after it."""
    done: int = 0
    progress: float = 0.0
    validated: int = 0
    seconds_per_update: float = 0.0

    def updates_left(self, stage: Stage, seconds_left: float | None, seconds_to_validate: float) -> int:
        by_count = inf if self.most_updates is None else self.most_updates - self.done
        if seconds_left is None:
            return int(UPDATES_WITHOUT_A_LIMIT - self.done if by_count == inf else by_count)
        if self.done < 2:  # The first update also loads libraries and fills caches, so nothing is known yet.
            return int(min(by_count, UPDATES_WITHOUT_A_LIMIT if seconds_left > self.seconds_for_later else 0))
        before_the_end = stage.validations - 1 - self.validated
        validations = 1 + min(before_the_end, self.spare_validations(seconds_left, seconds_to_validate))
        for_updates = seconds_left - self.seconds_for_later - validations * seconds_to_validate
        return int(max(0, min(by_count, for_updates / self.seconds_per_update)))

    def spare_validations(self, seconds_left: float | None, seconds_to_validate: float) -> float:
        """How many there is time for before the last. The rest are left out, so that learning gets most of it."""
        if seconds_left is None or not seconds_to_validate:
            return inf
        return max(0, _SHARE_FOR_VALIDATIONS * (seconds_left - self.seconds_for_later) // seconds_to_validate)

    def learning_rate(self, stage: Stage) -> float:
        rising = (self.done + 1) / (stage.warmup + 1)
        falling = (1 - self.progress) / stage.decay if stage.decay else 1.0
        return stage.learning_rate * min(1.0, rising, falling)

    def advance(self, updates_left: int, seconds: float) -> None:
        """What is left of the progress is shared among the updates that are left, so it never runs backwards."""
        self.progress += (1 - self.progress) / max(1, updates_left)
        self.done += 1
        self.seconds_per_update += (seconds - self.seconds_per_update) / min(_MEMORY, max(1, self.done - 1))

    def is_validation_due(self, stage: Stage) -> bool:
        """One of those before the stage's end."""
        return self.validated < min(stage.validations - 1, int(self.progress * stage.validations + 1e-9))
