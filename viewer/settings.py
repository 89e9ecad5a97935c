"""A run's settings as they are typed on the command line: to search by, and to tell like runs apart."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from harness import StoredRun

_SHOWN_ANYWAY = {"seed", "output_root", "experiment_name", "sandbox", "dry_run", "problem.tasks", "agent.model"}
_known: WeakKeyDictionary[StoredRun, dict[str, str]] = WeakKeyDictionary()


def settings_of(run: StoredRun) -> dict[str, str]:
    if run not in _known:
        _known[run] = dict(_flattened(run.config, ""))
    return _known[run]


def _flattened(config: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in config.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def matches(run: StoredRun, search: str) -> bool:
    """Every word must: `name=value` a whole setting, and any other word a part of anything."""
    if not search:
        return True
    typed = [f"{name}={value}".lower() for name, value in settings_of(run).items()]
    everything = " ".join([run.id, run.label, run.state, *run.tasks, *settings_of(run).values()]).lower()
    return all(word in (typed if "=" in word else everything) for word in search.lower().split())


def distinctions(runs: Iterable[StoredRun]) -> dict[str, list[str]]:
    """By run: the settings that differ among the runs of its experiment, agent and problem."""
    groups = defaultdict(list)
    for run in runs:
        groups[run.experiment, run.agent, run.problem].append(run)
    found = {}
    for group in groups.values():
        first = settings_of(group[0]).items()
        varied = {name for run in group for name, _ in settings_of(run).items() ^ first} - _SHOWN_ANYWAY
        for run in group:
            own = settings_of(run)
            found[run.id] = [f"{name}={own[name]}" for name in sorted(varied) if name in own]
    return found
