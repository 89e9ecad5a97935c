"""A run's folder, and the `run.json` that describes it."""

import os
import platform
import secrets
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, Self

from harness.errors import InputError
from harness.settings import RunSettings
from harness.splits.key import Key
from harness.store import receipt, summary
from harness.store.files import Damaged, read_json, write_json
from harness.store.liveness import holding

FORMAT = 1
RUN_FILE = "run.json"


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _versions() -> dict[str, str]:
    return {"playfield": version("playfield"), "python": platform.python_version()}


def is_seen_again(name: str, split: str, scores: Iterable[str]) -> bool:
    """A final on `valid` plays the starts that submissions got feedback on, so it is not held out."""
    return name == "final" and split == "valid" and any(other != name for other in scores)


def sign_setup(record: dict[str, Any], key: Key) -> str:
    """Vouches for all that `resume` acts on."""
    setup = {name: record.get(name) for name in ("config", "command", "scored")}
    return key.derive("setup", receipt.hash_settings(setup)).hex()


def require_run(path: Path) -> None:
    if not (path / RUN_FILE).exists():
        hint = f"Try {path / 'latest'}." if (path / "latest").exists() else "Give the folder that holds one."
        raise InputError(f"{path} is not a run folder: it has no {RUN_FILE}. {hint}")


class RunFolder:
    """No other process can work on the run until this is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record: dict[str, Any] = {}
        self._lock, self._held = threading.Lock(), ExitStack()
        self._held.enter_context(holding(path))

    @classmethod
    def create(cls, settings: RunSettings, key: Key, **facts: Any) -> Self:
        folder = cls(_claim(Path(settings.output_root, settings.experiment_name)))
        folder.record = {
            "format": FORMAT,
            "state": "running",
            "started": _now(),
            "ended": None,
            **facts,
            "key_fingerprint": key.fingerprint,
            "versions": _versions(),
            "config": settings.model_dump(mode="json"),
            "tasks": {task: {"state": "waiting", "scores": {}} for task in settings.problem.tasks},
        }
        folder._update(signature=sign_setup(folder.record, key))
        with suppress(OSError):  # Some file systems have no links.
            draft = folder.path.with_name(f".latest.{secrets.token_hex(4)}.tmp")
            draft.symlink_to(folder.path.name)
            os.rename(draft, folder.path.with_name("latest"))
        return folder

    @classmethod
    def reopen(cls, path: Path) -> Self:
        require_run(path)
        folder = cls(path.resolve())
        try:
            folder.record = read_json(folder.path / RUN_FILE, FORMAT)
            if lacking := {"state", "config", "tasks", "command", "key_fingerprint"} - folder.record.keys():
                raise Damaged(f"{RUN_FILE} has no {min(lacking)}")
        except Damaged as error:
            folder._held.close()
            raise InputError(f"{path} is damaged: {error}.") from error
        return folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def mark_resumed(self, overrides: Sequence[str]) -> None:
        resumed = [*self.record.get("resumed", []), {"time": _now(), "overrides": [*overrides], **_versions()}]
        self._update(state="running", ended=None, resumed=resumed)

    def update_task(self, task: str, **fields: Any) -> None:
        with self._lock:
            self.record["tasks"][task].update(fields)
            write_json(self.path / RUN_FILE, self.record)

    def add_score(self, task: str, name: str, episodes: int, **fields: Any) -> None:
        self.update_task(task, scores=self.record["tasks"][task]["scores"] | {name: {"episodes": episodes}}, **fields)

    def end(self, state: str) -> None:
        self._update(state=state, ended=_now())

    def result(self) -> dict[str, Any]:
        """`run`, `state`, and under `tasks` each task's record with its `final` summary."""
        tasks = {name: record | {"final": self._final(name)} for name, record in self.record["tasks"].items()}
        return {"run": str(self.path), "state": self.record["state"], "tasks": tasks}

    def _final(self, task: str) -> dict[str, Any] | None:
        if self.record["tasks"][task]["state"] != "finished":
            return None
        try:
            return read_json(self.path / task / "final" / receipt.SUMMARY, summary.FORMAT)
        except Damaged as error:
            raise InputError(f"{self.path / task / 'final'} is damaged: {error}.") from error

    def _update(self, **fields: Any) -> None:
        with self._lock:
            self.record.update(fields)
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
