"""Makes the problem that a stored run names. The run picks among installed plugins, and can do no more."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import extras, plugins
from harness.errors import InputError, Unreadable
from harness.problem import Problem
from harness.results.defaults import defaults_of
from harness.results.plain import whole

_REACHES_OUT = re.compile(r"[:.\\]|^[/~]")
# Two threads play at most, as in a run: one for what a page waits for, and one for work that can take minutes.
_quick, _slow = threading.RLock(), threading.RLock()


@contextmanager
def playing(what: str, *, slow: bool = False) -> Iterator[None]:
    """Problems expect well-formed starts. Whatever a forged one makes them raise is a refusal."""
    with _slow if slow else _quick:
        try:
            yield
        except Unreadable:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, InputError) else repr(error)
            raise Unreadable(f"{what}: {whole(cause)[:500]}") from error


def check_stored(problem: dict[str, Any]) -> None:
    """Refuse a stored problem whose settings could name a module or a file, as Gymnasium's `package:Id-v0` does."""
    defaults = defaults_of("problem", problem["name"])
    for name, value in problem.items():
        is_chosen = name not in ("name", "tasks", "data") and value != defaults.get(name)
        if is_chosen and (found := next(filter(_REACHES_OUT.search, _texts(value)), None)):
            raise InputError(
                f"problem.{name} holds {found[:80]!r}, which could import a module or open a file. "
                "Add --trust if the run is your own."
            )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


@dataclass(frozen=True)
class Rules:
    data: Path | None
    """Replaces the run's own `problem.data`, which is never used: some problems' data is code."""
    trust: bool

    def problem(self, config: dict[str, Any], task: str, record: dict[str, Any]) -> Problem[Any]:
        from harness.config import validate  # Hydra is slow to import.

        with playing("the game cannot be rebuilt"):
            problem_class = plugins.load("problem", config["name"])
            if lack := extras.missing(problem_class.extra):
                raise InputError(f"the problem {config['name']} {lack}")
            stored = config | {"data": self.data and str(self.data)}
            settings = validate(problem_class.settings_class, stored, "problem")
            if not self.trust:
                check_stored(config)
            problem: Problem[Any] = problem_class(settings, task)
            if (version := record.get("rules_version", problem.rules_version)) != problem.rules_version:
                raise InputError(f"it was played under rules version {version}, and these are {problem.rules_version}.")
            return problem
