"""A run's folder, and the `run.json` that describes it."""

import os
import platform
import secrets
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.settings import RunSettings
from harness.store.files import write_json
from harness.store.liveness import holding

FORMAT = 1
RUN_FILE = "run.json"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def is_seen_again(name: str, split: str, scores: Iterable[str]) -> bool:
    """A final on `valid` plays the starts that submissions got feedback on, so it is not held out."""
    return name == "final" and split == "valid" and any(other != name for other in scores)


class RunFolder:
    def __init__(self, settings: RunSettings, **facts: Any) -> None:
        self.path = _claim(Path(settings.output_root, settings.experiment_name))
        self._lock, self._held = threading.Lock(), ExitStack()
        self._held.enter_context(holding(self.path))
        self.record: dict[str, Any] = {
            "format": FORMAT,
            "state": "running",
            "started": _now(),
            "ended": None,
            **facts,
            "versions": {"playfield": version("playfield"), "python": platform.python_version()},
            "config": settings.model_dump(mode="json"),
            "tasks": {task: {"state": "waiting", "scores": {}} for task in settings.problem.tasks},
        }
        write_json(self.path / RUN_FILE, self.record)
        with suppress(OSError):  # Some file systems have no links.
            draft = self.path.with_name(f".latest.{secrets.token_hex(4)}.tmp")
            draft.symlink_to(self.path.name)
            os.rename(draft, self.path.with_name("latest"))

    def update_task(self, task: str, **fields: Any) -> None:
        with self._lock:
            self.record["tasks"][task].update(fields)
            write_json(self.path / RUN_FILE, self.record)

    def add_score(self, task: str, name: str, episodes: int) -> None:
        self.update_task(task, scores=self.record["tasks"][task]["scores"] | {name: {"episodes": episodes}})

    def end(self, state: str) -> None:
        with self._lock, self._held:
            self.record.update(state=state, ended=_now())
            write_json(self.path / RUN_FILE, self.record)


def _claim(experiment: Path) -> Path:
    """Make a folder that no other run has, even one that starts in the same second."""
    stamp = datetime.now(UTC).strftime("%Y-%m-%d_%H-%M-%S")
    try:
        experiment.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = experiment / (stamp if number == 1 else f"{stamp}_{number}")
            with suppress(FileExistsError):
                path.mkdir()
                break
    except OSError as error:
        raise InputError(f"no run folder can be made in {experiment}: {error.strerror}. Set output_root.") from error
    return path
