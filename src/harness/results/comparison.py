"""The leaderboard, and the differences between its entries: what the viewer and `playfield report` both show."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np

from harness.errors import InputError, unknown_name
from harness.results import estimates
from harness.results.conditions import TEST, Column, columns_of, of_one_split, plays_of_test_lists, why_apart
from harness.results.entries import Entry, entries_of
from harness.results.estimates import Estimate, Stratum
from harness.results.gathering import Gathered
from harness.results.metrics import BUILT_IN, RATES, SOLVE_RATE, is_a_cost
from harness.results.pairs import pairs_of
from harness.results.run import StoredRun
from harness.results.spreadsheet import as_csv
from harness.results.task import StoredTask

FORMAT = 1
_MOST_ENTRIES_FOR_ALL_PAIRS = 8
_WITHIN_A_TASK: dict[str, Callable[[Any], Any]] = {"median": np.median, "min": np.min, "max": np.max}
_SPENDING = ("seconds", "tokens", "cost_usd", "actions")


class Comparison:
    """Made by `compare`."""

    AGGREGATES: ClassVar[tuple[str, ...]] = ("mean", "iqm", *_WITHIN_A_TASK)
    GROUPINGS: ClassVar[tuple[str, ...]] = ("settings", "agent", "experiment")

    def __init__(self, gathered: Gathered, aggregate: str, by: str, baseline: str | None, among: Gathered) -> None:
        self._gathered, self._aggregate, self._by, self._among = gathered, aggregate, by, among
        metric = gathered.metric
        self._is_rate, self._higher_is_better = metric in RATES, not is_a_cost(metric)
        self._columns = columns_of(list(gathered.samples))
        entries, self._notes = entries_of(self._columns, by)
        for entry in entries:
            entry.strata = {c: Stratum([gathered.samples[t] for t in tasks]) for c, tasks in entry.members.items()}
        self._ranked = _widest_contest(entries, self._columns)
        self._split = self._ranked[0].split if self._ranked else TEST
        self._rows = {entry: self._row(entry) for entry in entries}
        self._entries = sorted(entries, key=self._standing)
        for entry in filter(self._is_ranked, self._entries):  # Equal figures share a rank.
            standing = self._standing(entry)[:-1]
            self._rows[entry]["rank"] = 1 + sum(self._standing(other)[:-1] < standing for other in entries)
        named = {entry.name: entry for entry in self._entries}
        if baseline is not None and baseline not in named:
            raise InputError(unknown_name("baseline", baseline, named))
        self._baseline = None if baseline is None else named[baseline]

    def as_dict(self, pairs: bool = True) -> dict[str, Any]:
        """docs/reference/report.md describes the fields. Without `pairs`, that list is left empty."""
        gathered = self._gathered
        return {
            "format": FORMAT,
            "metric": gathered.metric,
            "aggregate": self._aggregate,
            "by": self._by,
            "is_rate": self._is_rate,
            "higher_is_better": self._higher_is_better,
            "metrics": gathered.metrics,
            "tasks": [column.as_dict() for column in self._columns],
            "ranked_tasks": [column.name for column in self._ranked],
            "entries": [self._rows[entry] for entry in self._entries],
            "pairs": self._pairs if pairs else [],
            "hidden": gathered.hidden,
            "test_lists": self._test_lists(),
            "notes": [*why_apart(self._columns), *self._notes, *gathered.notes, *self._cautions()],
        }

    def as_csv(self) -> str:
        return as_csv(self.as_dict())

    def _test_lists(self) -> list[dict[str, Any]]:
        """Leaving runs out of the table must not leave out that they looked at the test list."""
        compared = {(task.run.problem, task.name) for task in self._gathered.tasks}
        tasks = [task for task in self._among.tasks if (task.run.problem, task.name) in compared]
        return [
            played | {"runs": [self._among.name(run) for run in played["runs"]]}
            for played in plays_of_test_lists(tasks)
        ]

    @cached_property
    def _pairs(self) -> list[dict[str, Any]]:
        entries = self._entries
        if self._baseline:
            matches = [(entry, self._baseline) for entry in entries if entry is not self._baseline]
        elif len(entries) > _MOST_ENTRIES_FOR_ALL_PAIRS:
            leaders = (next(e for e in entries if e.strata.keys() & entry.strata.keys()) for entry in entries)
            matches = [(leader, entry) for leader, entry in zip(leaders, entries, strict=True) if leader is not entry]
        else:
            matches = list(combinations(entries, 2))
        return pairs_of(matches, self._split, self._is_rate, self._higher_is_better)

    def _is_ranked(self, entry: Entry) -> bool:
        return all(column in entry.strata for column in self._ranked)

    def _standing(self, entry: Entry) -> tuple[int, float, str]:
        value = round(self._rows[entry]["value"], 12)
        return not self._is_ranked(entry), -value if self._higher_is_better else value, entry.name

    def _figures(self, strata: Sequence[Stratum]) -> dict[str, Any]:
        found: dict[str, Estimate] = {"mean": estimates.mean(strata, self._is_rate)}
        found["iqm"] = estimates.iqm(strata, self._is_rate)
        if within := _WITHIN_A_TASK.get(self._aggregate):
            found[self._aggregate] = float(np.mean([within(stratum.values) for stratum in strata])), None
        figures: dict[str, Any] = {}
        for value, interval, name in (
            ("value", "interval", self._aggregate),
            ("mean", "mean_interval", "mean"),
            ("iqm", "iqm_interval", "iqm"),
        ):
            estimate, ends = found[name]
            figures |= {value: estimate, interval: ends and list(ends)}
        return figures

    def _row(self, entry: Entry) -> dict[str, Any]:
        counted = self._ranked if self._is_ranked(entry) else of_one_split(list(entry.strata), self._split)
        tasks = [task for column in counted for task in entry.members[column]]
        figures = {column: self._figures([stratum]) for column, stratum in entry.strata.items()}
        return {
            "name": entry.name,
            "agent": _common(task.run.agent for task in tasks),
            "model": _common(task.run.model for task in tasks),
            "kind": _common(task.kind for task in tasks if task.kind),
            "rank": None,
            "runs": len({task.run for task in tasks}),
            "tasks": len(counted),
            "marks": _marks([entry.members[column] for column in counted]),
            **(self._figures([entry.strata[c] for c in counted]) if len(counted) > 1 else figures[counted[0]]),
            "spent": {name: _mean_spent(tasks, name) for name in _SPENDING},
            "cells": {column.name: figures[column] | self._cell(entry, column) for column in entry.strata},
        }

    def _cell(self, entry: Entry, column: Column) -> dict[str, Any]:
        tasks, stratum = entry.members[column], entry.strata[column]
        return {
            "episodes": sum(task.final["episodes"] for task in tasks if task.final),
            "marks": _marks([tasks]),
            "replicates": [
                {"run": self._gathered.name(task.run), "task": task.name, "seed": task.run.seed, "value": sample.value}
                for task, sample in zip(tasks, stratum.samples, strict=True)
            ],
        }

    def _cautions(self) -> Iterable[str]:
        entries, metric = self._entries, self._gathered.metric
        if unranked := [entry.name for entry in entries if not self._is_ranked(entry)]:
            ranked = ", ".join(column.name for column in self._ranked)
            yield f"Ranks are by {ranked}. Without a score on each, and so without a rank: {', '.join(unranked)}."
        if any(column.split != self._split for column in self._columns):
            yield f"Splits are never averaged together. Means and pairs are on {self._split} wherever it was played."
        if not self._is_rate and metric not in _SPENDING and len({column.problem for column in self._ranked}) > 1:
            yield f"Problems may measure {metric} on different scales, and it is averaged as it stands."
        if metric not in BUILT_IN and self._higher_is_better:
            yield f"Ranks and wins take a higher {metric} to be better."
        if not self._baseline and len(entries) > _MOST_ENTRIES_FOR_ALL_PAIRS:
            yield "With so many entries, each is compared only with the first that shares a task with it."


def compare(
    runs: Iterable[StoredRun],
    metric: str = SOLVE_RATE,
    aggregate: str = "mean",
    include_unfinished: bool = False,
    baseline: str | None = None,
    by: str = "settings",
    among: Iterable[StoredRun] = (),
) -> Comparison:
    """Compare the runs' final scores. `include_unfinished` counts a task that ended with no score as 0% solved.

    `among` are the runs that these were picked from, whose plays of the same tasks' test lists count too.
    """
    for kind, name, known in (("aggregate", aggregate, Comparison.AGGREGATES), ("grouping", by, Comparison.GROUPINGS)):
        if name not in known:
            raise InputError(unknown_name(kind, name, known))
    picked = {run.path: run for run in runs}
    gathered = Gathered(picked.values(), metric, include_unfinished)
    others = [run for run in among if run.path not in picked]
    everything = Gathered([*picked.values(), *others], SOLVE_RATE, False) if others else gathered
    return Comparison(gathered, aggregate, by, baseline, everything)


def _widest_contest(entries: Sequence[Entry], columns: Sequence[Column]) -> list[Column]:
    """The tasks to rank by: of the sets that some entry played on one split, the one that puts most scores to use."""

    def merit(played: tuple[Column, ...]) -> tuple[bool, bool, int, int]:
        rivals = sum(all(column in entry.strata for column in played) for entry in entries)
        return rivals > 1, played[0].split == TEST, rivals * len(played), len(played)

    candidates = dict.fromkeys(
        tuple(column for column in columns if column in entry.strata and column.split == own.split)
        for entry in entries
        for own in entry.strata
    )
    return list(max(candidates, key=merit, default=()))


def _marks(cells: Sequence[Sequence[StoredTask]]) -> list[str]:
    marks = [mark for tasks in cells for task in tasks for mark in task.marks]
    marks += ["unfinished_as_zero" for tasks in cells for task in tasks if task.final is None]
    return list(dict.fromkeys(marks + ["one_run" for tasks in cells if len(tasks) == 1]))


def _common(values: Iterable[str | None]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _mean_spent(tasks: Sequence[StoredTask], name: str) -> float | None:
    """A mean of the known ones alone would flatter."""
    amounts = [task.spent[name] for task in tasks if name in task.spent]
    return sum(amounts) / len(amounts) if len(amounts) == len(tasks) else None
