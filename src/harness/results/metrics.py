"""Every figure of a task's final score that can be compared, worked out from its episodes where it can be."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness import plugins
from harness.engine.episode import FAULTS, short_hash
from harness.errors import Unreadable
from harness.results.estimates import Sample
from harness.results.plain import mapping, numbers
from harness.results.receipts import check_receipt
from harness.results.rules import playing
from harness.results.task import FINAL, StoredTask
from harness.store.formats import refuse_newer_files
from harness.store.receipt import EPISODES

SOLVE_RATE = "solve_rate"
RATES = {SOLVE_RATE: "solved"} | {f"{fault}_rate": fault for fault in FAULTS}
"""Each is the share of episodes with one outcome."""
SPENT = ("seconds", "tokens", "cost_usd", "actions", "turns", "tool_calls")

_OF_AN_EPISODE = {"mean_return": "return", "steps": "steps", "decisions": "decisions"}
BUILT_IN = (SOLVE_RATE, *_OF_AN_EPISODE, "step_ratio", *list(RATES)[1:], *SPENT, "submissions", "cpu_seconds")
_COSTS = frozenset(BUILT_IN) - {SOLVE_RATE, "mean_return"}
_MOST_METRICS = 200


def is_a_cost(metric: str) -> bool:
    return metric in _COSTS or any(metric in one.lower_is_better for one in plugins.loadable("protocol").values())


@dataclass(frozen=True)
class Figures:
    samples: dict[str, Sample]
    lacks_families: bool
    """Whether its starts share families, and the rules that say which are not installed."""
    is_signed: bool


def figures_of(task: StoredTask) -> Figures:
    """Raises `Unreadable` unless the summary and the episodes are those that the receipt names."""
    name = (task.run.id, task.name, task._folder.stamp(f"{FINAL}/{EPISODES}"), *task.run._stamps.values())
    return task._shared.samples.get(name, lambda: _read(task))


def _read(task: StoredTask) -> Figures:
    summary = task.final or {}
    receipt = check_receipt(task._run_folder, f"{task.name}/{FINAL}", figures_only=True)
    if receipt["state"] not in ("signed", "intact"):
        refuse_newer_files(task.run.path)
        raise Unreadable(next(iter(receipt["problems"]), "it has no receipt"))
    has_families = 0 < summary.get("distinct_families", 0) < summary["distinct_starts"]
    family_of = _family_finder(task) if has_families else None
    columns: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    outcomes, starts, families = [], [], []
    founders: dict[bytes, int] = {}
    for index, row in enumerate(task.rows()):
        outcomes.append(row["outcome"])
        starts.append(start := int(short_hash(row["start"]), 16))
        # A family goes by its first start, so that its name is the same in a shorter list that has no other.
        families.append(founders.setdefault(family_of(row["start"]), start) if family_of else start)
        measured = {metric: row.get(field) for metric, field in _OF_AN_EPISODE.items()}
        for metric, value in (numbers(measured) | _named(row.get("metrics"))).items():
            if metric in columns or len(columns) < _MOST_METRICS:
                columns[metric].append((index, value))
    if not outcomes or (len(outcomes), outcomes.count("solved")) != (summary["episodes"], summary["solved"]):
        raise Unreadable("its summary does not agree with its episodes")

    ids, kin, ends = np.array(starts, np.uint64), np.array(families, np.uint64), np.array(outcomes)
    samples = {metric: Sample(float(value)) for metric, value in _of_the_run(task, summary).items()}
    samples |= {metric: Sample.of((ends == outcome).astype(float), ids, kin) for metric, outcome in RATES.items()}
    for metric, measures in columns.items():
        places = [index for index, _ in measures]
        where = (ids, kin) if len(places) == len(ids) else (ids[places], kin[places])
        samples[metric] = Sample.of(np.array([value for _, value in measures], float), *where)
    return Figures(samples, has_families and family_of is None, receipt["state"] == "signed")


def _of_the_run(task: StoredTask, summary: dict[str, Any]) -> dict[str, float]:
    found = {"step_ratio": mapping(summary.get("optimality")).get("ratio")}
    if "resumed_at" not in summary:  # Or the time is that of only some episodes.
        found["cpu_seconds"] = summary.get("cpu_seconds")
    if task.kind != "controller":
        found |= {name: task.spent.get(name) for name in SPENT} | {"submissions": task.row()["submissions"]}
    own = _named(task.record.get("metrics")) | _named(summary.get("protocol")) | _named(summary.get("metrics"))
    return own | numbers(found)


def _named(metrics: Any) -> dict[str, float]:
    """A problem's or a protocol's own measures, none of which may stand in for one of ours."""
    return {f"metrics.{name}" if name in BUILT_IN else name: value for name, value in numbers(metrics).items()}


def _family_finder(task: StoredTask) -> Callable[[Any], bytes] | None:
    try:
        problem = task.problem()
    except Unreadable:
        return None

    def family_of(start: Any) -> bytes:
        with playing("a start is damaged"):
            return problem.family(start)

    return family_of
