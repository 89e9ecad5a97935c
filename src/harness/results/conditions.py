"""Which scores were earned at the same game, and may stand in one column."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.results.defaults import declared, with_defaults
from harness.results.plain import mapping
from harness.results.task import FINAL, StoredTask
from harness.store.receipt import EPISODES

# These pick tasks, files and lists, or change what the agent is told. They leave the game as it is.
_NOT_OF_THE_GAME = ("name", "tasks", "data", "suite", "seed", "info_mode")
_STEP_LIMIT = "step limit"
TEST = "test"
_LONGEST_VALUE = 40


@dataclass(eq=False)
class Column:
    problem: str
    task: str
    conditions: dict[str, Any]
    name: str = ""
    members: list[StoredTask] = field(default_factory=list)

    @property
    def split(self) -> Any:
        return self.conditions["split"]

    def as_dict(self) -> dict[str, Any]:
        facts = {"name": self.name, "problem": self.problem, "task": self.task, "split": self.split}
        return facts | {"conditions": self.conditions}


def of_one_split(columns: Sequence[Column], preferred: Any) -> list[Column]:
    """Those to average. A score that was tuned on `valid` must never lift a figure for `test`."""
    first = min(columns, key=lambda column: (column.split != preferred, column.split != TEST), default=None)
    return [column for column in columns if first and column.split == first.split]


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def brief(value: Any) -> str:
    """A setting's value, in a few characters. Of a path, the end says most."""
    shown = " ".join(value.split()) if isinstance(value, str) else canonical(value)
    if isinstance(value, str) and value.startswith("/"):
        shown = shown.rpartition("/")[2]
    return shown if len(shown) <= _LONGEST_VALUE else shown[: _LONGEST_VALUE - 1] + "…"


def flattened(settings: Any, prefix: str) -> dict[str, Any]:
    if not isinstance(settings, dict) or not settings:
        return {prefix: settings}
    return {key: item for name, inner in settings.items() for key, item in flattened(inner, f"{prefix}.{name}").items()}


def conditions_of(task: StoredTask) -> dict[str, Any]:
    run, known = task.run, task.run.record | task.record | (task.final or {})
    left_out = (*_NOT_OF_THE_GAME, *declared(run.config, "problem", "training_only"))
    own = {name: value for name, value in with_defaults(run.config, "problem").items() if name not in left_out}
    return {
        "split": known.get("split", mapping(run.config.get("controller")).get("split")),
        "key": known.get("key_fingerprint"),
        "rules version": known.get("rules_version"),
        "data set": known.get("data_fingerprint"),
        _STEP_LIMIT: known.get("step_limit"),
        **({"kind of score": "live game"} if known.get("live") else {}),
        **(flattened(known["engine"], "engine") if known.get("engine") else {}),
        **(flattened(own, "problem") if own else {}),
    }


def columns_of(tasks: Sequence[StoredTask]) -> list[Column]:
    """In order of name. Of a task's several conditions, the commonest on `test` keeps the plain name."""
    variants: defaultdict[tuple[str, str], list[Column]] = defaultdict(list)
    for task in sorted(tasks, key=lambda task: task.final is None):
        conditions, place = conditions_of(task), (task.run.problem or "", task.name)
        fitting = (column for column in variants[place] if _fits(task, conditions, column))
        if (column := next(fitting, None)) is None:
            variants[place].append(column := Column(*place, conditions))
        column.members.append(task)
    columns = []
    for place in sorted(variants):
        ordered = sorted(variants[place], key=lambda column: (column.split != TEST, -len(column.members)))
        for number, column in enumerate(ordered, 1):
            column.name = "/".join(place) + (f" #{number}" if number > 1 else "")
            columns.append(column)
    return columns


def _fits(task: StoredTask, conditions: dict[str, Any], column: Column) -> bool:
    if task.final is not None:
        return conditions == column.conditions
    # With no score, it has no step limit on record, and it may have died before the rest was written.
    is_known = "rules_version" in task.record
    own = {name: value for name, value in conditions.items() if name != _STEP_LIMIT and (is_known or value is not None)}
    is_alike = all(column.conditions.get(name) == value for name, value in own.items())
    return is_alike and any(_limits(member) == _limits(task) for member in column.members)


def _limits(task: StoredTask) -> tuple[Any, Any]:
    controller, limits = (mapping(task.run.config.get(group)) for group in ("controller", "limits"))
    return controller.get("max_moves"), limits.get("max_actions_per_episode")


def why_apart(columns: Iterable[Column]) -> Iterator[str]:
    firsts: dict[tuple[str, str], Column] = {}
    for column in columns:
        first = firsts.setdefault((column.problem, column.task), column)
        if first is not column:
            differences = [
                f"{name} ({brief(column.conditions.get(name))}, not {brief(first.conditions.get(name))})"
                for name in first.conditions | column.conditions
                if first.conditions.get(name) != column.conditions.get(name)
            ]
            why = ", ".join(differences) or _STEP_LIMIT
            yield f"{column.name} cannot be paired or compared with {first.name}: it has another {why}."


def plays_of_test_lists(tasks: Iterable[StoredTask]) -> list[dict[str, Any]]:
    """Each look at a test list counts, though it was cut short or had another step limit."""
    lists: defaultdict[tuple[str, str, str], list[StoredTask]] = defaultdict(list)
    for task in tasks:
        conditions = conditions_of(task)
        was_played = task.final is not None or task._folder.stamp(f"{FINAL}/{EPISODES}") is not None
        if was_played and conditions["split"] in (TEST, "all"):
            seed = mapping(task.run.config.get("problem")).get("seed")
            which = canonical({"key": conditions["key"], "data_fingerprint": conditions["data set"], "seed": seed})
            lists[task.run.problem or "", task.name, which].append(task)
    counts = Counter(place[:2] for place in lists)
    return [
        {
            "task": f"{problem}/{name}",
            "list": json.loads(which),
            "is_only_list": counts[problem, name] == 1,
            "plays": len(played),
            "runs": [task.run for task in played],
        }
        for (problem, name, which), played in sorted(lists.items(), key=lambda item: (item[0][:2], -len(item[1])))
    ]
