"""Finds the runs below a folder, and reads each run and its tasks as they were at one moment.

A stored run is untrusted data. Public accessors return plain dicts, and the `parsed` ones return structs.
"""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from harness import plugins
from harness.engine.episode import short_hash
from harness.errors import InputError, NewerFormat, Unreadable
from harness.problem import Problem
from harness.splits.key import find_key
from harness.stats import moving_average
from harness.store import logs
from harness.store.damage import RunCheck, check_run, refuse_newer_files, run_folder
from harness.store.folder import Folder, StoredFiles, compare_folders, split_path
from harness.store.liveness import is_held
from harness.store.logs import EpisodeIndex, EpisodeListing, TypeIndex, read_row
from harness.store.playback import LRUCache, Replay, start_picture
from harness.store.problems import ProblemLoader, playing
from harness.store.receipt import BOUNDED, FIGURES, QUICK, Depth, ReceiptCheck
from harness.store.redact import KeyRedactor
from harness.store.schema import (
    AUDIT_FILE,
    AUDIT_FORMAT,
    CONTROLLER,
    EPISODES,
    EVENTS,
    FINAL,
    RECEIPT,
    RUN_FILE,
    SUMMARY,
    SUMMARY_FORMAT,
    Audit,
    EpisodeRecord,
    RunRecord,
    Summary,
    TaskRecord,
    is_plain_name,
    migrate_summary,
    parse,
    parse_run,
    to_dict,
)
from harness.util.documents import mapping, numbers, text, valid_unicode

_DEEPEST = 16
_NOT_SEARCHED = ("__pycache__", "node_modules")
_BESIDE_A_WORKSPACE = (EVENTS, "prompt.md", f"{FINAL}/{CONTROLLER}")
_STATE_WITHOUT_A_PROCESS = {
    False: ("crashed", "no process holds it: it was killed, its machine went down, or this is a copy"),
    None: ("unknown", "it has not ended, and has no lock that would tell whether its process lives"),
}
_STATES_PASSED_TO_TASKS = ("crashed", "unknown", "interrupted", "waiting")
_UNREADABLE_STATES = ("damaged", "newer_format")
_HEADLINE = (
    *("split", "episodes", "distinct_starts", "objective", "score", "score_interval"),
    *("solved", "solve_rate", "interval", "mean_return"),
)
_OF_EACH_EPISODE = ("run", "agent", "model", "protocol", "problem", "task", "seed", "marks", "split")
_SUBMISSION = re.compile(r"submissions/([0-9]{1,9})")


@dataclass(frozen=True)
class _Shared:
    """What the runs of one folder have in common, and keep from one reading to the next."""

    loader: ProblemLoader
    transcripts: LRUCache = field(default_factory=lambda: LRUCache(256))
    episodes: LRUCache = field(default_factory=lambda: LRUCache(8))
    replays: LRUCache = field(default_factory=lambda: LRUCache(8, Replay.close))
    samples: LRUCache = field(default_factory=lambda: LRUCache(4096))


class Results:
    """A folder with runs anywhere below it, or one run. It remembers what it has read, so keep it for further calls.

    `data` and `trust` are those of `playfield verify`, and matter only to replays.
    """

    def __init__(self, folder: str | os.PathLike[str], data: Path | None = None, trust: bool = False) -> None:
        self.folder = Path(os.path.realpath(os.path.expanduser(folder)))  # The user named it, so this link is followed.
        if not self.folder.is_dir():
            cause = "is not a folder" if self.folder.exists() else "does not exist"
            raise InputError(f"{folder} {cause}. Give a folder that holds runs, such as `experiments`.")
        self._top, self._shared = Folder(self.folder, KeyRedactor()), _Shared(ProblemLoader(data, trust))
        self._known: dict[str, StoredRun] = {}

    def runs(self, under: str = "") -> list[StoredRun]:
        """Return the runs, newest first. With `under`, a path in the folder, return only those below it."""
        parts = split_path(under)
        found = list(self._search(self._top, parts))
        if not parts:
            self._known = {run.id: run for run in found}
        found = [run for run in found if not under or f"{run.id}/".startswith(f"{under}/")]
        return sorted(found, key=lambda run: (run.started or "", len(run.id), run.id), reverse=True)

    def run(self, run_id: str) -> StoredRun:
        """Return the run with this `id`, or raise `Unreadable`."""
        for run in self._search(self._top, split_path(run_id)):
            if run.id == run_id:
                return run
        raise Unreadable(f"there is no run {run_id!r} in this folder")

    def table(self) -> list[dict[str, Any]]:
        """Return a flat dict for each task of each run, oldest run first, as `pandas.DataFrame` takes them.

        All have the same keys. The figures are None for a task that has no final score, or is damaged.
        """
        return [task.flat_row() for run in reversed(self.runs()) for task in run.tasks.values()]

    def episode_table(self) -> list[dict[str, Any]]:
        """Return a flat dict for each episode of each final score, in the order of `table`. All have the same keys."""
        tasks = (task for run in reversed(self.runs()) for task in run.tasks.values() if task.final)
        rows = [row for task in tasks for row in task.flat_episodes()]
        blank = dict.fromkeys(name for row in rows for name in row)
        return [blank | row for row in rows]

    def _search(self, folder: Folder, towards: tuple[str, ...]) -> Iterator[StoredRun]:
        """A run's own folders are never searched: an agent could have put a run of its making there."""
        has_record = folder.stamp(RUN_FILE) is not None
        if has_record:
            yield (run := self._read(folder))
            if run.record or run.state == "newer_format":
                return
        names = folder.names()
        if len(folder.parts) >= _DEEPEST or "pyvenv.cfg" in names or _is_task(folder):
            return
        wanted = towards[len(folder.parts) :][:1] or names
        inner = [folder / name for name in wanted if names.get(name) and _is_searched(name)]
        maybe_tasks = inner if folder.parts else (folder / name for name in filter(_is_searched, names) if names[name])
        if not has_record and any(map(_is_task, maybe_tasks)):
            yield self._read(folder)  # It has lost its run.json.
        for child in inner:
            yield from self._search(child, towards)

    def _read(self, folder: Folder) -> StoredRun:
        run_id = folder.relative or valid_unicode(self.folder.name)
        run = self._known.get(run_id)
        if run is None or run._folder != folder or not run.is_current():
            run = self._known[run_id] = StoredRun(run_id, folder, self._shared)
        return run


def _is_searched(name: str) -> bool:
    return is_plain_name(name) and not name.startswith(".") and name not in _NOT_SEARCHED


def _is_task(folder: Folder) -> bool:
    return folder.stamp("workspace") is not None and any(map(folder.stamp, _BESIDE_A_WORKSPACE))


class StoredRun(StoredFiles):
    """A run as it was when it was read. One that cannot be read has a `state` and a `reason` that say so."""

    def __init__(self, run_id: str, folder: Folder, shared: _Shared) -> None:
        self._folder, self._shared = folder, shared
        self._stamps = {RUN_FILE: folder.stamp(RUN_FILE)}
        self._is_held: bool | None = None
        self.id = run_id
        """The run's path in the folder of the `Results`."""
        self.path = folder.path
        """The path of the run's folder."""
        self.experiment, _, self.name = run_id.rpartition("/")
        self.record: dict[str, Any] = {}
        """The run's `run.json`, which is empty if that cannot be read."""
        self.parsed: RunRecord | None = None
        self.state: str
        """One of the states that docs/reference/run-format.md lists."""
        self.reason: str | None = None
        """Why it is not finished or cannot be read, if that is known."""
        self.tasks: dict[str, StoredTask] = {}
        """The run's tasks, by name."""
        check = self._read_record()
        self._describe()
        if check and self.parsed:
            self.tasks = {name: StoredTask(self, name, task, check) for name, task in self.parsed.tasks.items()}
        for task in self.tasks.values():
            if task.state in _UNREADABLE_STATES and self.state not in ("running", *_UNREADABLE_STATES):
                self.state, self.reason = task.state, f"{task.name}: {task.error}"
            elif task.error and self.state == "incomplete":
                self.reason = self.reason or f"{task.name}: {task.error}"

    def __repr__(self) -> str:
        scores = "".join(f", {name}: {task.final['score']}" for name, task in self.tasks.items() if task.final)
        return f"<StoredRun {self.id}: {self.label}, {self.state}{scores}>"

    def _read_record(self) -> RunCheck | None:
        try:
            check = check_run(self._folder)
            if check.record.state == "running" and not (is_running := is_held(self.path)):
                check = check_run(self._folder)  # It may have ended, and let go of its lock, since it was read.
            record = check.redacted()
            if list((parsed := parse_run(record)).tasks) != list(check.record.tasks):
                raise Unreadable(f"{RUN_FILE} names a task after a key")
        except Unreadable as error:
            self.state, self.reason = _state_after(error), valid_unicode(str(error))
            return None
        self.record, self.parsed, self.state = record, parsed, parsed.state
        if parsed.state == "running":
            self._is_held = is_running
            if not is_running:
                self.state, self.reason = _STATE_WITHOUT_A_PROCESS[is_running]
        return check

    def _describe(self) -> None:
        record = self.parsed
        self.config: dict[str, Any] = record.config if record else {}
        """The run's resolved settings."""
        self.command = record.command if record else None
        self.sandbox = record.sandbox if record else None
        self._times = (_time(record.started), _time(record.ended)) if record else (None, None)
        self.started, self.ended = (time and time.isoformat() for time in self._times)
        self.problem, self.protocol = self._setting("problem", "name"), self._setting("protocol", "name")
        self.features = list(self.config.get("features", ()))
        self.seed = self.config["seed"] if type(self.config.get("seed")) is int else None
        self.agent, self.requested_model = self._setting("agent", "name"), self._setting("agent", "model")
        detail = self.model = served_models(*(record.tasks.values() if record else ())) or self.requested_model
        if record and record.command == "score":
            self.agent, self.model, self.requested_model, self.protocol = "score", None, None, None
            detail = _file_label(record.scored or "")
        self.label = f"{self.agent} ({detail})" if detail else self.agent or self.name
        """The agent's name, with the model or the file that was scored."""

    def _setting(self, group: str, name: str) -> str | None:
        return text(self.config.get(group, {}).get(name))

    @property
    def seconds(self) -> float | None:
        """The time from its start to its end, or until now if it is running."""
        started, ended = self._times
        ended = datetime.now(UTC) if self.state == "running" else ended
        return round((ended - started).total_seconds(), 3) if started and ended else None

    def task(self, name: str) -> StoredTask:
        """Return the task of this name, or raise `Unreadable`."""
        if name not in self.tasks:
            raise Unreadable(f"the run {self.id} has no task {name!r}")
        return self.tasks[name]

    def row(self) -> dict[str, Any]:
        """Return what a list of runs shows of it, with each task's `row` under `tasks`."""
        names = ("id", "name", "experiment", "state", "reason", "command", "started", "ended", "seconds", "agent")
        names_of_settings = ("model", "label", "problem", "protocol", "features", "seed", "sandbox")
        facts = {name: getattr(self, name) for name in (*names, *names_of_settings)}
        return facts | {"tasks": [task.row() for task in self.tasks.values()]}

    def is_current(self) -> bool:
        """Return whether reading the folder again would give the same."""
        if self.state in _UNREADABLE_STATES:  # The check stopped early, so not every file has a stamp.
            return False
        if self.parsed and self.parsed.state == "running" and is_held(self.path) != self._is_held:
            return False
        return all(self._folder.stamp(path) == stamp for path, stamp in self._stamps.items())

    def verify(self) -> dict[str, Any]:
        """Make the checks of `playfield verify`, and return `scores`, `episodes`, `failures` and `not_checked`."""
        from harness.store.verify import verify  # It imports Hydra, which is slow.

        if self.parsed is None and self.state == "damaged":
            return {"scores": 0, "episodes": 0, "failures": [self.reason], "not_checked": []}
        with playing("the run cannot be verified", slow=True):
            return asdict(verify(self.path, self._shared.loader.data, self._shared.loader.trust, BOUNDED))

    def plugin_classes(self) -> list[Any]:
        """Return the classes of its agent, protocol, features and problem, as far as they are installed."""
        named: list[tuple[plugins.Kind, str | None]] = []
        if self.command != "score":
            named += [("agent", self.agent), ("protocol", self.protocol)]
            named += [("feature", name) for name in self.features]
        named.append(("problem", self.problem))
        found = []
        for kind, name in named:
            with suppress(InputError):
                found.append(plugins.load(kind, name or ""))
        return found


class StoredTask(StoredFiles):
    """One task of a `StoredRun`. A score is named by its folder, such as `final` or `submissions/0`."""

    def __init__(self, run: StoredRun, name: str, record: TaskRecord, check: RunCheck) -> None:
        self._run_folder, self._folder, self._shared = run._folder, run._folder / name, run._shared
        self.run, self.name, self.parsed = run, name, record
        self.record: dict[str, Any] = run.record["tasks"][name]
        """The task's part of `run.json`."""
        self.error, self.stop_reason = record.error, record.stop_reason
        self.kind = "controller" if run.command == "score" else text((record.agent or {}).get("kind"))
        self.model = served_models(record) or run.requested_model
        """The model that answered, or all of them joined by ` + `; until one has, the model that was asked for."""
        self.label = f"{run.agent} ({self.model})" if self.model else run.label
        self.spent = numbers(self.record.get("spent"))
        """What its agent has used. An amount that is unknown is left out."""
        self.scores = sorted(record.scores, key=lambda score: score == FINAL)
        """The names of its complete scores, with the final last."""
        self.state: str = record.state
        """One of the states that docs/reference/run-format.md lists."""
        if self.state in ("running", "waiting") and run.state != "running":
            self.state = run.state if run.state in _STATES_PASSED_TO_TASKS else "incomplete"
        self.final: dict[str, Any] | None = None
        """The summary of its final, or None if it has none or is damaged."""
        self.parsed_final: Summary | None = None
        try:
            if failure := check.first_failure(name, QUICK, run._stamps, is_live=run.state == "running"):
                raise Unreadable(failure)
            if FINAL in self.scores:
                self.final, self.parsed_final = self._read_summary(FINAL)
        except Unreadable as error:
            self.state, self.error = _state_after(error), valid_unicode(str(error))
        self.undermined_by = self._stored_verdict() if self.final else []
        """The findings of its audit that cost the score its rank, or None if no whole audit is on record."""
        self._was_audited_here = False

    @property
    def marks(self) -> list[str]:
        """What a reader must know before quoting the score, such as `unsandboxed` or `not_held_out`."""
        final = self.parsed_final
        applies = {
            "undermined": self.undermined_by,
            "unaudited": self.undermined_by is None,
            "unsandboxed": not final.sandbox if final else self.run.sandbox is False,
            "not_held_out": final and not final.held_out,
            "live_game": final and final.live,
            "example_given": (final or self.parsed).example_given,
            "solver_labels": (final or self.parsed).solver_labels,
            "oracle_goals": (final or self.parsed).oracle_goals,
            "test_sent": self.parsed.test_sent_to,
        }
        return [mark for mark, is_true in applies.items() if is_true]

    def verdict(self) -> list[str] | None:
        """Return `undermined_by`. A finished task that has no whole audit on record is audited first."""
        if self.undermined_by is None and self.state == "finished" and not self._was_audited_here:
            from harness.audit.run import audit_tasks, verdict_on

            with suppress(InputError):
                audit = audit_tasks(self.run, [self], short=True, until=threading.Event())
                self.undermined_by = verdict_on(self, audit)
            self._was_audited_here = True
        return self.undermined_by

    def _stored_verdict(self) -> list[str] | None:
        if self.parsed.undermined_by is None and self.run.record["format"] == 1:  # It has only audit.json to go by.
            from harness.audit.run import verdict_on

            with suppress(Unreadable):
                parse(audit := self._run_folder.document(AUDIT_FILE, AUDIT_FORMAT), Audit, AUDIT_FILE)
                return verdict_on(self, audit)
        return self.parsed.undermined_by

    def row(self) -> dict[str, Any]:
        """Return what a list of runs shows of it, with the main figures of its final under `final`."""
        shown = ("name", "state", "error", "stop_reason", "kind", "spent", "marks")
        return {name: getattr(self, name) for name in shown} | {
            "submissions": sum(bool(_SUBMISSION.fullmatch(score)) for score in self.scores),
            "final": self.final and {name: self.final[name] for name in _HEADLINE},
        }

    def flat_row(self) -> dict[str, Any]:
        """Return its line of `Results.table`."""
        run, final = self.run, self.final or {}
        low, high = final.get("score_interval") or (None, None)
        return {
            "run": run.id,
            "agent": run.agent,
            "model": self.model,
            "protocol": run.protocol,
            "problem": run.problem,
            "task": self.name,
            "seed": run.seed,
            "state": self.state,
            "marks": " ".join(self.marks),
            **{name: final.get(name) for name in ("split", "objective", "score")},
            "score_low": low,
            "score_high": high,
            **{name: final.get(name) for name in ("episodes", "solve_rate", "mean_return")},
            **{name: self.spent.get(name) for name in ("seconds", "tokens", "cost_usd")},
        }

    def flat_episodes(self) -> Iterator[dict[str, Any]]:
        """Yield its lines of `Results.episode_table`. Raise `Unreadable` if the episodes are not the receipt's."""
        check = self.check_receipt(FINAL, FIGURES)
        if check.failures or EPISODES in check.unread:
            raise Unreadable(f"{self.run.id} is damaged: {next(iter(check.failures), f'{EPISODES} is too large')}")
        own, has_success = self.flat_row(), self.parsed_summary().solved is not None
        shared = {name: own[name] for name in _OF_EACH_EPISODE}
        for row in self.parsed_rows():
            yield shared | {
                "episode": row.index,
                "start_id": short_hash(row.start),
                "outcome": row.outcome,
                "solved": row.outcome == "solved" if has_success else None,
                "return": row.episode_return,
                **{name: getattr(row, name) for name in ("steps", "decisions", "optimal_steps", "difficulty")},
                **{f"metrics.{name}": value for name, value in row.metrics.items()},
            }

    # Scores

    def summary(self, score: str = FINAL) -> dict[str, Any]:
        """Return a complete score's `summary.json`, with today's keys whatever its format."""
        summary, _ = self._read_summary(score)
        if self._folder.stamp(f"{score}/{RECEIPT}") is None:
            raise Unreadable(f"{score} has no receipt, so it is not complete")
        return summary

    def parsed_summary(self, score: str = FINAL) -> Summary:
        """Return a score's summary, whether or not it has a receipt."""
        return self._read_summary(score)[1]

    def _read_summary(self, score: str) -> tuple[dict[str, Any], Summary]:
        summary = migrate_summary(self._folder.document(name := f"{score}/{SUMMARY}", SUMMARY_FORMAT))
        return summary, parse(summary, Summary, name)

    def receipt(self, score: str = FINAL) -> dict[str, Any]:
        """Compare a score's files with its receipt, and return the `state` and a list of `problems`.

        The state is `signed`, `intact` (there is no key to check the signature with), `broken` or `missing`.
        """
        if (self._folder / score).stamp(RECEIPT) is None:
            return {"state": "missing", "problems": []}
        check = self.check_receipt(score, BOUNDED)
        problems = [
            *check.failures,
            *(f"{path} is so large that only `playfield verify` checks it" for path in check.unread),
        ]
        return {"state": "broken" if problems else "signed" if check.is_signed else "intact", "problems": problems}

    def check_receipt(self, score: str, depth: Depth) -> ReceiptCheck:
        """Check a score's receipt, and `run.json` with it, as they are now."""
        try:
            run = check_run(self._run_folder)
        except NewerFormat:
            raise
        except Unreadable as error:
            return ReceiptCheck(failures=[str(error)])
        check = run.receipt(self.name, score, depth)
        check.failures += [run.failure] if run.failure else []
        return check

    def progress(self) -> list[dict[str, Any]]:
        """Return the main figures of each submission and of the final, with what the agent had spent by then."""
        spending: dict[str, dict[str, float | None]] = {}
        with suppress(Unreadable), self._folder.open(EVENTS) as file:
            spending = logs.spending_at_scores(file, self._event_index.read(file))
        points = []
        for score in self.scores:
            submission = _SUBMISSION.fullmatch(score)
            if submission or score == FINAL:
                with suppress(Unreadable):
                    summary = self.summary(score)
                    spent = dict.fromkeys((*logs.AXES, "time", "offset")) | spending.get(score, {})
                    if score == FINAL:  # The final's own time is not the agent's.
                        spent |= {name: self.spent[name] for name in logs.AXES if name in self.spent}
                    figures = {name: summary[name] for name in _HEADLINE} | {"metrics": numbers(summary["metrics"])}
                    points.append({"name": score, "submission": submission and int(submission[1]), **figures, **spent})
        return points

    def diff(self, old: str, new: str) -> list[dict[str, Any]]:
        """Return the files that differ between two scores' controllers. Either name may be `workspace`."""
        for name in (old, new):
            if name not in (*self.scores, "workspace"):
                raise Unreadable(f"the task has no score {name!r}")
        folders = (self._folder / (name if name == "workspace" else f"{name}/{CONTROLLER}") for name in (old, new))
        return list(compare_folders(*folders))

    def audit(self, short: bool = False) -> dict[str, Any]:
        """Return what `playfield audit --json` gives, for this task alone."""
        from harness.audit.run import audit_tasks

        return audit_tasks(self.run, [self], short=short)

    # The transcript

    def events(
        self,
        after: int | None = None,
        before: int | None = None,
        limit: int = 200,
        types: Collection[str] | None = None,
    ) -> dict[str, Any]:
        """Return a page of the transcript, from the byte offset `after` on or up to `before`, where -1 is the end."""
        if self._folder.stamp(EVENTS) is None:
            return {"events": [], "start": 0, "end": 0, "size": 0, "more_before": False, "more_after": False}
        with self._folder.open(EVENTS) as file:
            return logs.page(file, self._event_index, after, before, limit, types)

    def each_event(self, *types: str) -> Iterator[dict[str, Any]]:
        """Yield the events of these types, or of all types if none is given."""
        page: dict[str, Any] = {"end": 0, "more_after": True}
        while page["more_after"]:
            page = self.events(after=page["end"], limit=1000, types=types or None)
            for event in page["events"]:
                yield event
                if event["end"] - event["offset"] >= logs.LONGEST_SEARCH:
                    return

    def escapes(self, event: dict[str, Any]) -> list[str]:
        """Return the ways in which a `tool_call` event tried to leave the sandbox."""
        from harness.audit.conduct import EscapeDetector

        return EscapeDetector(self.run).attempts(event)

    def curves(self, points: int = 1000, smooth: float = 0.0) -> dict[str, dict[str, list[Any]]]:
        """Return a trainer's curves by name, each with up to `points` values of `step`, `seconds` and `value`.

        `smooth` replaces each value by the mean of a window around it, which holds that share of the curve.
        """
        with suppress(Unreadable), self._folder.open(EVENTS) as file:
            curves = logs.training_curves(file, self._event_index.read(file), points)
            for curve in curves.values() if smooth else ():
                curve["value"] = moving_average(curve["value"], smooth)
            return curves
        return {}

    @property
    def _event_index(self) -> TypeIndex:
        return self._shared.transcripts.get(self._folder, TypeIndex)

    # Episodes

    def episodes(
        self, score: str = FINAL, first: int = 0, limit: int = 100, outcomes: Collection[str] | None = None
    ) -> dict[str, Any]:
        """Return a page of a score's episodes, without their actions. `first` counts among those that match."""
        listings, first = self._listings(score), max(0, first)
        matching = [index for index, one in enumerate(listings) if outcomes is None or one.outcome in outcomes]
        shown = [listings[index].as_dict(index) for index in matching[first : first + max(0, limit)]]
        return {"total": len(listings), "matching": len(matching), "episodes": shown}

    def find_episode(self, start_id: str, score: str = FINAL) -> int | None:
        """Return the index of the first episode whose start has this id, as `episodes` gives it."""
        return next((index for index, one in enumerate(self._listings(score)) if one.start_id == start_id), None)

    def episode(self, index: int, score: str = FINAL) -> dict[str, Any]:
        """Return one line of a score's `episodes.jsonl`."""
        listings = self._listings(score)
        if not 0 <= index < len(listings):
            raise Unreadable(f"{score} has {len(listings)} episodes, and no episode {index}")
        with self._folder.open(f"{score}/{EPISODES}") as file:
            return read_row(file, listings[index].start, listings[index].end, index)[0]

    def rows(self, score: str = FINAL) -> Iterator[dict[str, Any]]:
        """Yield every line of a score's `episodes.jsonl`."""
        return (row for row, _ in self._read_rows(score))

    def parsed_rows(self, score: str = FINAL) -> Iterator[EpisodeRecord]:
        return (row for _, row in self._read_rows(score))

    def _read_rows(self, score: str) -> Iterator[tuple[dict[str, Any], EpisodeRecord]]:
        with self._folder.open(f"{score}/{EPISODES}") as file:
            for index, (start, end) in enumerate(logs.lines_forward(file, 0)):
                yield read_row(file, start, end, index)

    def _listings(self, score: str) -> list[EpisodeListing]:
        with self._folder.open(f"{score}/{EPISODES}") as file:
            return self._shared.episodes.get((self._folder, score), EpisodeIndex).read(file)

    def problem(self) -> Problem[Any]:
        """Return the installed problem, under the rules that the task was played by."""
        with playing("the game cannot be rebuilt"):
            return self._shared.loader.problem(self.run.config["problem"], self.name, self.parsed)

    def replay(self, index: int, score: str = FINAL) -> Replay:
        """Return an episode, played again from its start and its actions."""

        def make() -> Replay:
            problem = self.problem()
            return Replay(problem, self.episode(index, score), self._step_limit(problem, score))

        return self._shared.replays.get((self._folder, score, index, self._folder.stamp(f"{score}/{EPISODES}")), make)

    def _step_limit(self, problem: Problem[Any], score: str) -> int:
        """A score that is still being played has no summary yet, so the settings must tell."""
        with suppress(Unreadable):
            return self.parsed_summary(score).step_limit
        config = self.run.config
        limits = (config["limits"].get("max_actions_per_episode"), config["controller"].get("max_moves"))
        return min(limit for limit in (problem.max_steps, *limits) if type(limit) is int and limit > 0)

    def preview(self) -> bytes:
        """Return a PNG of a start: the last score's first, or else one that the agent explored."""
        if self.scores:
            row = next(self.rows(self.scores[-1]), None)
        else:
            row = next(iter(self.events(limit=1, types=["served"])["events"]), None)
        if row is None:
            raise Unreadable("no start has been played")
        return start_picture(self.problem(), row.get("start"), row.get("noise_seed", 0))


def served_models(*tasks: TaskRecord) -> str | None:
    """Return the names of all the models that answered in these tasks, as one name."""
    return " + ".join(sorted({name for task in tasks for name in agent_list(task, "models")})) or None


def agent_list(task: TaskRecord, name: str) -> list[str]:
    """Return a list of names from what a task's record says about its agent."""
    listed = mapping(task.agent).get(name)
    return [*filter(None, map(text, listed))] if isinstance(listed, list) else []


def _state_after(error: Unreadable) -> str:
    return "newer_format" if isinstance(error, NewerFormat) else "damaged"


def _time(value: str | None) -> datetime | None:
    try:
        time = datetime.fromisoformat(value or "")
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def _file_label(scored: str) -> str:
    """Return the last part of a controller's path that tells it from others."""
    parts = [part for part in PurePosixPath(scored).parts if part not in ("solution.py", CONTROLLER, "/")]
    if parts[:-1] in (["home"], ["Users"]) or parts == ["root"]:  # A label gets published, and this is a user's name.
        return "solution.py"
    return "/".join(parts[-3:]) if parts[-1:] == [FINAL] else "".join(parts[-1:])


def read_record(path: Path, *, with_tasks: bool = False) -> RunRecord:
    """Return the record of a run that is to be worked on, exactly as stored, or raise `InputError` if it is damaged.

    Its settings name programs to run and a host to send an API key to, and a resume would sign the rest anew.
    `with_tasks` checks the tasks' files too, as every other reader does.
    """
    folder, key = run_folder(path), find_key()
    try:
        check = RunCheck(folder, key)
        check.refuse_later_release()
        if check.failure:
            raise Unreadable(check.failure)
        if with_tasks:
            refuse_newer_files(folder.path)
            for task in check.record.tasks:
                if failure := check.first_failure(task, QUICK, {}):
                    raise Unreadable(f"{task}: {failure}")
    except NewerFormat:
        raise
    except Unreadable as error:
        raise InputError(f"{path} is damaged: {error}. Put it back, or start a new run.") from error
    return check.record


def read_summary(score: Path) -> dict[str, Any]:
    """Return the summary in the folder of a score that this process wrote, or has checked with `read_record`."""
    summary = migrate_summary(Folder(score, KeyRedactor()).document(SUMMARY, SUMMARY_FORMAT, exact=True))
    parse(summary, Summary, str(score / SUMMARY))
    return summary


def result_of(path: Path, record: RunRecord) -> dict[str, Any]:
    """Return `run`, `state`, and under `tasks` each task's record with its `final` summary."""
    tasks = {
        name: to_dict(task) | {"final": read_summary(path / name / FINAL) if task.state == "finished" else None}
        for name, task in record.tasks.items()
    }
    return {"run": str(path), "state": record.state, "tasks": tasks}
