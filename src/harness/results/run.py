"""A run folder, as it was at one moment."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from harness import plugins
from harness.errors import InputError, NewerFormat, Unreadable
from harness.results.files import StoredFiles
from harness.results.folder import Folder, is_plain_name
from harness.results.lines import LONGEST_SEARCH
from harness.results.memory import Recent
from harness.results.plain import mapping, text
from harness.results.replay import Replay
from harness.results.rules import Rules, playing
from harness.results.task import WATCHED, StoredTask
from harness.store.formats import refuse_newer_files
from harness.store.liveness import is_held
from harness.store.record import STATES
from harness.store.run_folder import FORMAT, RUN_FILE

_WITHOUT_A_PROCESS = {
    False: ("crashed", "no process holds it: it was killed, its machine went down, or this is a copy"),
    None: ("unknown", "it has not ended, and has no lock that would tell whether its process lives"),
}
_SHOWN = "id name experiment state reason command started ended seconds agent model label problem protocol features"


@dataclass(frozen=True)
class Shared:
    """What the runs of one folder have in common, and keep from one snapshot to the next."""

    rules: Rules
    transcripts: Recent = field(default_factory=lambda: Recent(256))
    episodes: Recent = field(default_factory=lambda: Recent(8))
    replays: Recent = field(default_factory=lambda: Recent(8, Replay.close))
    samples: Recent = field(default_factory=lambda: Recent(4096))


class StoredRun(StoredFiles):
    """Making one never fails: a folder that cannot be read is a run whose `state` and `reason` say so."""

    def __init__(self, run_id: str, folder: Folder, shared: Shared) -> None:
        self.id, self.path, self._folder, self._shared = run_id, folder.path, folder, shared
        self.experiment, _, self.name = run_id.rpartition("/")
        self._stamps = {RUN_FILE: folder.stamp(RUN_FILE)}
        self.record: dict[str, Any] = {}
        self.reason: str | None = None
        self._held: bool | None = None
        try:
            self.state = self._read()
        except Unreadable as error:
            self.record = {}
            self.state, self.reason = "newer_format" if isinstance(error, NewerFormat) else "damaged", str(error)
        record = self.record
        self.config = mapping(record.get("config"))
        self.command, self.sandbox = text(record.get("command")), record.get("sandbox")
        self._times = _time(record.get("started")), _time(record.get("ended"))
        self.started, self.ended = (time and time.isoformat() for time in self._times)
        self.problem, self.protocol = self._setting("problem", "name"), self._setting("protocol", "name")
        self.features = list(mapping(self.config.get("features")))
        self.seed = self.config["seed"] if type(self.config.get("seed")) is int else None
        self.agent, self.model = self._setting("agent", "name"), self._setting("agent", "model")
        detail = self.model
        if self.command == "score":
            self.agent, self.model, self.protocol = "score", None, None
            detail = _file_label(text(record.get("scored")) or "")
        self.label = f"{self.agent} ({detail})" if detail else self.agent or self.name
        self.tasks: dict[str, StoredTask] = {}
        for name, task in mapping(record.get("tasks")).items():
            self._stamps |= {f"{name}/{path}": folder.stamp(f"{name}/{path}") for path in WATCHED}
            self.tasks[name] = StoredTask(self, name, task, folder, shared)
        self._heed_tasks()

    @property
    def seconds(self) -> float | None:
        started, ended = self._times
        ended = datetime.now(UTC) if self.state == "running" else ended
        return round((ended - started).total_seconds(), 3) if started and ended else None

    def task(self, name: str) -> StoredTask:
        if name not in self.tasks:
            raise Unreadable(f"the run {self.id} has no task {name!r}")
        return self.tasks[name]

    def row(self) -> dict[str, Any]:
        """What a list shows."""
        facts = {name: getattr(self, name) for name in (*_SHOWN.split(), "seed", "sandbox")}
        return facts | {"tasks": [task.row() for task in self.tasks.values()]}

    def is_current(self) -> bool:
        """Whether reading the folder again would give the same."""
        if self.record.get("state") == "running" and is_held(self.path) != self._held:
            return False
        return all(self._folder.stamp(path) == stamp for path, stamp in self._stamps.items())

    def verify(self) -> dict[str, Any]:
        """All that `playfield verify` checks."""
        from harness.store.verify import verify

        refuse_newer_files(self.path)
        if failures := list(self._unsafe_to_verify()):
            return {"scores": 0, "episodes": 0, "failures": failures, "not_checked": []}
        with playing("the run cannot be verified", slow=True):
            found = asdict(verify(self.path, self._shared.rules.data, self._shared.rules.trust))
        mask = self._folder.mask
        for kind in ("failures", "not_checked"):
            found[kind] = [mask.apply(line.encode(errors="replace")).decode(errors="replace") for line in found[kind]]
        return found

    def plugin_classes(self) -> list[Any]:
        """The agent, the protocol, the features and the problem that took part, as far as they are installed."""
        named: list[tuple[plugins.Kind, str | None]] = [("agent", self.agent), ("protocol", self.protocol)]
        named += [("feature", name) for name in self.features]
        named = named if self.command != "score" else []
        named.append(("problem", self.problem))
        found = []
        for kind, name in named:
            with suppress(InputError):
                found.append(plugins.load(kind, name or ""))
        return found

    def _read(self) -> str:
        self.record = self._folder.document(RUN_FILE, FORMAT)
        if self.record.get("state") == "running":
            self._held = is_held(self.path)
            if not self._held:  # It may have ended, and let go of its lock, since it was read.
                self.record = self._folder.document(RUN_FILE, FORMAT)
        state, tasks = self.record.get("state"), self.record.get("tasks")
        if state not in STATES or not isinstance(tasks, dict) or not isinstance(self.record.get("config"), dict):
            raise Unreadable(f"{RUN_FILE} lacks its state, its settings or its tasks")
        if not all(is_plain_name(name) and isinstance(task, dict) for name, task in tasks.items()):
            raise Unreadable(f"{RUN_FILE} lists a task that is no folder of the run")
        if state == "running" and not self._held:
            state, self.reason = _WITHOUT_A_PROCESS[self._held]
        return str(state)

    def _heed_tasks(self) -> None:
        for task in self.tasks.values():
            if task.state in ("damaged", "newer_format") and self.state == "finished":
                self.state, self.reason = task.state, f"{task.name}: {task.error or 'its record is damaged'}"
            elif task.error and self.state == "incomplete":
                self.reason = self.reason or f"{task.name}: {task.error}"

    def _setting(self, group: str, name: str) -> str | None:
        return text(mapping(self.config.get(group)).get(name))

    def _unsafe_to_verify(self) -> Iterator[str]:
        """`verify` reads whole lines by their paths, so it gets only files that are inside the run and sealed."""
        if not self.record:
            yield self.reason or ""
        elif mapping(self.config.get("problem")).get("tasks") != list(self.tasks):
            yield f"the tasks in {RUN_FILE} are not those of its settings"
        for task in self.tasks.values():
            try:
                for event in task.each_event():
                    if event["type"] == "unreadable" and event.get("size", 0) >= LONGEST_SEARCH:
                        yield f"{task.name}: the transcript has a line of {LONGEST_SEARCH >> 20} MB or more"
                for score in task.scores:
                    receipt = task.receipt(score)
                    if receipt["state"] in ("broken", "missing"):
                        yield from (f"{task.name}/{score}: {line}" for line in receipt["problems"] or ["no receipt"])
            except Unreadable as error:
                yield f"{task.name}: {error}"


def _time(value: Any) -> datetime | None:
    try:
        time = datetime.fromisoformat(value)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (TypeError, ValueError, OverflowError):
        return None


def _file_label(scored: str) -> str:
    """The last part of a path that says something."""
    parts = [part for part in PurePosixPath(scored).parts if part not in ("solution.py", "controller", "/")]
    return "/".join(parts[-3:]) if parts[-1:] == ["final"] else "".join(parts[-1:])
