"""Adds episodes up into the figures of `summary.json`, in memory that hardly grows with their number."""

import re
from array import array
from collections import Counter
from typing import Any

import numpy as np

from harness.engine.episode import OUTCOMES
from harness.statistics import effective_trials, wilson

FORMAT = 1


class Tally:
    def __init__(self) -> None:
        self._identities, self._families, self._solved = array("Q"), array("Q"), bytearray()
        self._outcomes = dict.fromkeys(OUTCOMES, 0)
        self._steps = self._decisions = 0
        self._return = 0.0
        self._difficulties: dict[str, dict[str, int]] = {}
        self._metric_sums: dict[str, float] = {}
        self._metric_counts: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._solved)

    def add(self, row: dict[str, Any], identity: int, family: int) -> None:
        solved = row["outcome"] == "solved"
        self._identities.append(identity)
        self._families.append(family)
        self._solved.append(solved)
        self._outcomes[row["outcome"]] += 1
        self._steps += row["steps"]
        self._decisions += row["decisions"]
        self._return += row["return"]
        if row["difficulty"] is not None:
            counts = self._difficulties.setdefault(row["difficulty"], {"episodes": 0, "solved": 0})
            counts["episodes"] += 1
            counts["solved"] += solved
        for name, value in row["metrics"].items():
            self._metric_sums[name] = self._metric_sums.get(name, 0.0) + value
            self._metric_counts[name] += 1

    def figures(self) -> dict[str, Any]:
        """All that can be worked out from the episodes alone."""
        families = np.frombuffer(self._families, np.uint64)
        distinct = len(np.unique(np.frombuffer(self._identities, np.uint64)))
        rate = self._outcomes["solved"] / len(self)
        trials = effective_trials(np.frombuffer(self._solved, np.bool_), families, distinct)
        return {
            "episodes": len(self),
            "distinct_starts": distinct,
            "distinct_families": len(np.unique(families)),
            "solved": self._outcomes["solved"],
            "solve_rate": rate,
            "interval": list(wilson(rate, trials)),
            "mean_return": round(self._return / len(self), 9),
            "steps": self._steps,
            "decisions": self._decisions,
            "outcomes": self._outcomes,
            "by_difficulty": {label: self._difficulties[label] for label in sorted(self._difficulties, key=_natural)},
            "metrics": {name: total / self._metric_counts[name] for name, total in sorted(self._metric_sums.items())},
        }


def _natural(label: str) -> list[Any]:
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"([0-9]+)", label))]
