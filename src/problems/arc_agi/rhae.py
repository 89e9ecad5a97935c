"""Relative human action efficiency, the score of ARC-AGI-3, and the action counts that it needs."""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile

LEVEL_CAP = 115
UNCHARGED, CHARGED = "rhae_uncharged", "rhae_charged_as_official"


def rhae(baselines: Sequence[int], actions: Sequence[float]) -> float:
    """From 0 to 100. `actions` has a count for each completed level, from the first on."""
    levels = list(enumerate(zip(baselines, actions, strict=False), 1))
    earned = sum(weight * min(LEVEL_CAP, 100 * (baseline / taken) ** 2) for weight, (baseline, taken) in levels)
    ceiling = 100 * sum(weight for weight, _ in levels)
    # Rounded, so that a replay on another machine gives the same digits.
    return round(min(earned, ceiling) / sum(range(1, len(baselines) + 1)), 9)


def _steps_metric(level: int) -> str:
    return f"steps_on_level_{level}"


def steps_by_level(metrics: Mapping[str, float]) -> list[float]:
    return [metrics[name] for name in takewhile(metrics.__contains__, map(_steps_metric, count(1)))]


def charged(baselines: Sequence[int], metrics: Mapping[str, float], explored: Mapping[str, float]) -> float:
    """RHAE of the levels that the scored episode completed, each charged with every action ever spent on it."""
    names = [_steps_metric(level) for level in range(1, int(metrics["levels_completed"]) + 1)]
    # A level that a game hands out together with the one before it has no action of its own.
    return rhae(baselines, [max(1, metrics.get(name, 0) + explored.get(name, 0)) for name in names])


class Scorecard:
    """One episode's counts. As in the toolkit, restarting the game begins a new play, and the best play counts."""

    def __init__(self, baselines: Sequence[int], levels: int) -> None:
        self._baselines = baselines
        self._spent = [0] * levels
        """Every step of the episode, by the level that it was taken on."""
        self._completed = self._most_completed = 0
        self._best = 0.0
        self._play: list[int] = []
        """The actions of each level that this play has completed."""
        self._on_level = 0

    def spend(self) -> None:
        """Note a step, whether or not the engine gets it."""
        self._spent[min(self._completed, len(self._spent) - 1)] += 1

    def count(self, levels_completed: int, full_reset: bool) -> None:
        """Note an action that the engine played."""
        self._on_level += 1
        if full_reset:
            self._play, self._on_level = [], 0
        elif levels_completed != self._completed:
            self._play.append(self._on_level)
            self._on_level = 0
            if self._baselines:
                self._best = max(self._best, rhae(self._baselines, self._play))
        self._completed = levels_completed
        self._most_completed = max(self._most_completed, levels_completed)

    def metrics(self) -> dict[str, float]:
        return {
            **({UNCHARGED: self._best} if self._baselines else {}),
            "levels_completed": float(self._most_completed),
            **{_steps_metric(level): float(spent) for level, spent in enumerate(self._spent, 1)},
        }
