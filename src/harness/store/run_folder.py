"""A run's folder, and the `run.json` that describes it."""

import hmac
import os
import platform
import secrets
import shutil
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
from harness.store import receipt
from harness.store.files import Damaged, read_json, remove_drafts, write_json
from harness.store.formats import refuse_later_release, refuse_newer_files
from harness.store.liveness import holding
from harness.store.receipt import is_on_the_finals_list
from harness.store.record import check_record

FORMAT = 1
RUN_FILE = "run.json"
DONE = ("finished", "dry_run")


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _versions() -> dict[str, str]:
    return {"playfield": version("playfield"), "python": platform.python_version()}


def is_seen_again(name: str, split: str, scores: Iterable[str]) -> bool:
    """A final on `valid` plays the starts that submissions got feedback on, so it is not held out."""
    return is_on_the_finals_list(name) and split == "valid" and not all(map(is_on_the_finals_list, scores))


def sign_setup(record: dict[str, Any], key: Key) -> str:
    """Vouches for all that `resume` acts on."""
    setup = {name: record.get(name) for name in ("config", "command", "scored")}
    return key.derive("setup", receipt.hash_settings(setup)).hex()


def is_setup_signed(record: dict[str, Any], key: Key) -> bool:
    return hmac.compare_digest(sign_setup(record, key).encode(), str(record.get("signature")).encode(errors="replace"))


def require_run(path: Path) -> None:
    if not (path / RUN_FILE).exists():
        hint = f"Try {path / 'latest'}." if (path / "latest").exists() else "Give the folder that holds one."
        raise InputError(f"{path} is not a run folder: it has no {RUN_FILE}. {hint}")


def read_record(path: Path) -> dict[str, Any]:
    require_run(path)
    try:
        record = read_json(path / RUN_FILE, FORMAT)
        refuse_later_release(path, record)
        check_record(record)
    except Damaged as error:
        raise InputError(f"{path} is damaged: {error}. Put it back, or start a new run.") from error
    return record


def result_of(path: Path, record: dict[str, Any]) -> dict[str, Any]:
    """`run`, `state`, and under `tasks` each task's record with its `final` summary."""

    def final(task: str) -> dict[str, Any]:
        try:
            return receipt.read_summary(path / task / "final")
        except Damaged as error:
            raise InputError(str(error)) from error

    tasks = {
        name: task | {"final": final(name) if task["state"] == "finished" else None}
        for name, task in record["tasks"].items()
    }
    return {"run": str(path), "state": record["state"], "tasks": tasks}


class RunFolder:
    """No other process can work on the run until this is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.record: dict[str, Any] = {}
        self._lock, self._held = threading.Lock(), ExitStack()
        self._held.enter_context(holding(path))

    @classmethod
    def create(cls, settings: RunSettings, key: Key, sweep: Path | None = None, **facts: Any) -> Self:
        """It waits for `begin`."""
        stamp = datetime.now(UTC).strftime("%Y-%m-%d_%H-%M-%S")
        path = claim(Path(settings.output_root, settings.experiment_name, stamp))
        record = {
            "format": FORMAT,
            "state": "waiting",
            "started": None,
            "ended": None,
            **facts,
            **({"sweep": os.path.relpath(sweep, path.resolve())} if sweep else {}),
            "key_fingerprint": key.fingerprint,
            "versions": _versions(),
            "config": settings.model_dump(mode="json"),
            "tasks": {task: {"state": "waiting", "scores": {}} for task in settings.problem.tasks},
        }
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, path, ignore_errors=True)
            try:
                folder = cls(path)
                undo.push(folder)
                folder._update(**record, signature=sign_setup(record, key))
            except OSError as error:
                raise _no_folder(path.parent, error) from error
            undo.pop_all()
        return folder

    @classmethod
    def reopen(cls, path: Path) -> Self:
        read_record(path)  # What is refused is left as it is, without so much as a lock.
        refuse_newer_files(path)
        with ExitStack() as undo:
            folder = cls(path.resolve())
            undo.push(folder)
            folder.record = read_record(folder.path)
            undo.pop_all()
        return folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    @property
    def has_begun(self) -> bool:
        return self.record.get("started") is not None

    def begin(self, sandbox: str | bool | None, overrides: Sequence[str]) -> None:
        """Start the run, or go on with it."""
        inner = (self.path / task / part for task in self.record["tasks"] for part in ("", "agent", "protocol"))
        for folder in (self.path, *inner):
            remove_drafts(folder)
        fields: dict[str, Any] = {"state": "running", "ended": None}
        if self.has_begun or overrides:
            entry = {"time": _now(), "overrides": [*overrides], "sandbox": sandbox, **_versions()}
            fields["resumed"] = [*self.record.get("resumed", []), entry]
        if self.has_begun:
            self._update(**fields)
        else:
            self._update(**fields, started=_now(), sandbox=sandbox, versions=_versions())
            link_as_latest(self.path)

    def queue(self) -> None:
        """It was handed to a launcher."""
        self._update(state="waiting")

    def fail(self, reason: str) -> None:
        """For a cause outside its tasks, such as a machine that can't start it."""
        for task in self.record["tasks"].values():
            if task["state"] not in DONE:
                task.update(state="incomplete", error=reason)
        self.end("incomplete")

    def update_task(self, task: str, **fields: Any) -> None:
        with self._lock:
            self.record["tasks"][task].update(fields)
            write_json(self.path / RUN_FILE, self.record)

    def add_score(self, task: str, name: str, episodes: int, **fields: Any) -> None:
        self.update_task(task, scores=self.record["tasks"][task]["scores"] | {name: {"episodes": episodes}}, **fields)

    def end(self, state: str) -> None:
        self._update(state=state, ended=_now())

    def result(self) -> dict[str, Any]:
        return result_of(self.path, self.record)

    def _update(self, **fields: Any) -> None:
        with self._lock:
            self.record.update(fields)
            write_json(self.path / RUN_FILE, self.record)


def claim(wanted: Path) -> Path:
    """Make a folder that nobody else has, even one who starts in the same second."""
    try:
        wanted.parent.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            path = wanted if number == 1 else wanted.with_name(f"{wanted.name}_{number}")
            with suppress(FileExistsError):
                path.mkdir()
                break
    except OSError as error:
        raise _no_folder(wanted.parent, error) from error
    return path


def link_as_latest(path: Path) -> None:
    # The draft is made in the folder itself, where a resume clears it away.
    draft = path / f".latest.{secrets.token_hex(4)}.tmp"
    with suppress(OSError):  # Some file systems have no links.
        draft.symlink_to(path.name)
        os.rename(draft, path.with_name("latest"))
    draft.unlink(missing_ok=True)


def _no_folder(parent: Path, error: OSError) -> InputError:
    return InputError(f"no run folder can be made in {parent}: {error.strerror}. Set output_root.")
