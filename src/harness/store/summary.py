"""Adds episodes up into the figures of `summary.json`, in memory that hardly grows with their number."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.engine.episode import OUTCOMES
from harness.problem import Problem
from harness.statistics import effective_trials, wilson

FORMAT = 1


@dataclass
class _Group:
    """The episodes of a score, or those of one difficulty."""

    episodes: int = 0
    solved: int = 0
    compared: int = 0
    steps: int = 0
    optimal_steps: int = 0
    optimally: int = 0

    def add(self, row: dict[str, Any]) -> None:
        self.episodes += 1
        self.solved += row["outcome"] == "solved"
        if row["optimal_steps"] is not None:
            self.compared += 1
            self.steps += row["steps"]
            self.optimal_steps += row["optimal_steps"]
            self.optimally += row["steps"] <= row["optimal_steps"]

    def optimality(self) -> dict[str, Any] | None:
        """Over the solved episodes whose shortest solution is known."""
        if not self.optimal_steps:
            return None
        totals = {"episodes": self.compared, "steps": self.steps, "optimal_steps": self.optimal_steps}
        return totals | {"ratio": self.steps / self.optimal_steps, "solved_optimally": self.optimally}


class Tally:
    def __init__(self) -> None:
        self._identities, self._families, self._solved = array("Q"), array("Q"), bytearray()
        self._outcomes = dict.fromkeys(OUTCOMES, 0)
        self._steps = self._decisions = 0
        self._return = 0.0
        self._whole = _Group()
        self._difficulties: defaultdict[str, _Group] = defaultdict(_Group)
        self.metric_sums: dict[str, float] = {}
        self._metric_counts: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._solved)

    def add(self, row: dict[str, Any], identity: int, family: int) -> None:
        self._identities.append(identity)
        self._families.append(family)
        self._solved.append(row["outcome"] == "solved")
        self._outcomes[row["outcome"]] += 1
        self._steps += row["steps"]
        self._decisions += row["decisions"]
        self._return += row["return"]
        self._whole.add(row)
        if row["difficulty"] is not None:
            self._difficulties[row["difficulty"]].add(row)
        for name, value in row["metrics"].items():
            self.metric_sums[name] = self.metric_sums.get(name, 0.0) + value
            self._metric_counts[name] += 1

    def counts(self) -> dict[str, Any]:
        """The figures that follow from the rows as they stand, with no need of the rules."""
        return {
            "episodes": len(self),
            "solved": self._outcomes["solved"],
            "solve_rate": self._outcomes["solved"] / len(self),
            "mean_return": round(self._return / len(self), 9),
            "steps": self._steps,
            "decisions": self._decisions,
            "decisions_per_episode": self._decisions / len(self),
            "outcomes": self._outcomes,
            "optimality": self._whole.optimality(),
        }

    def figures(self, problem: Problem[Any], explored: Mapping[str, float]) -> dict[str, Any]:
        """All that follows from the episodes, and from what was played before them."""
        families = np.frombuffer(self._families, np.uint64)
        distinct = len(np.unique(np.frombuffer(self._identities, np.uint64)))
        rate = self._outcomes["solved"] / len(self)
        trials = effective_trials(np.frombuffer(self._solved, np.bool_), families, distinct)
        metrics = {name: total / self._metric_counts[name] for name, total in sorted(self.metric_sums.items())}
        groups = sorted(self._difficulties.items(), key=lambda item: _natural(item[0]))
        return {
            **self.counts(),
            "interval": list(wilson(rate, trials)),
            "distinct_starts": distinct,
            "distinct_families": len(np.unique(families)),
            "by_difficulty": {
                label: {"episodes": group.episodes, "solved": group.solved, "optimality": group.optimality()}
                for label, group in groups
            },
            "metrics": problem.charged_metrics(metrics, explored) | metrics,
        }


def _natural(label: str) -> list[Any]:
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]+)", label))]
