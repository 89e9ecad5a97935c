"""One task of a stored run."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from harness.errors import NewerFormat, Unreadable
from harness.problem import Problem
from harness.results import curves, lines, transcript
from harness.results.diffs import differences
from harness.results.episodes import Brief, EpisodeIndex, read_row
from harness.results.files import StoredFiles
from harness.results.folder import Folder
from harness.results.plain import mapping, numbers, text
from harness.results.receipts import check_receipt
from harness.results.replay import Replay, begin, png
from harness.results.rules import playing
from harness.results.summaries import marks, read_summary
from harness.results.transcript import TypeIndex
from harness.store.events import EVENTS
from harness.store.receipt import CONTROLLER, EPISODES, RECEIPT, SUMMARY
from harness.store.record import STATES

if TYPE_CHECKING:
    from harness.results.run import Shared, StoredRun

FINAL = "final"
WATCHED = (f"{FINAL}/{SUMMARY}", f"{FINAL}/{RECEIPT}")
"""The files that a snapshot of a task is made from, beside `run.json`."""

_PASSED_ON = ("crashed", "unknown", "interrupted", "waiting")
_HEADLINE = ("split", "episodes", "distinct_starts", "solved", "solve_rate", "interval", "mean_return")
_SUBMISSION = re.compile(r"submissions/([0-9]{1,9})")


class StoredTask(StoredFiles):
    def __init__(self, run: StoredRun, name: str, record: dict[str, Any], folder: Folder, shared: Shared) -> None:
        self.run, self.name, self.record = run, name, record
        self._run_folder, self._folder, self._shared = folder, folder / name, shared
        self.error, self.stop_reason = text(record.get("error")), text(record.get("stop_reason"))
        self.kind = "controller" if run.command == "score" else text(mapping(record.get("agent")).get("kind"))
        self.spent = numbers(record.get("spent"))
        self.scores = sorted(mapping(record.get("scores")), key=lambda score: score == FINAL)
        self.state: str = record["state"] if record.get("state") in STATES else "damaged"
        if self.state in ("running", "waiting") and run.state != "running":
            self.state = run.state if run.state in _PASSED_ON else "incomplete"
        self.final: dict[str, Any] | None = None
        if FINAL in self.scores:
            try:
                self.final = self.summary()
            except Unreadable as error:
                self.state, self.error = "newer_format" if isinstance(error, NewerFormat) else "damaged", str(error)
        given = {"sandbox": run.sandbox is not False, "held_out": True, "example_given": record.get("example_given")}
        self.marks = marks(self.final or given)

    def row(self) -> dict[str, Any]:
        """What a list shows."""
        shown = ("name", "state", "error", "stop_reason", "kind", "spent", "marks")
        return {name: getattr(self, name) for name in shown} | {
            "submissions": sum(bool(_SUBMISSION.fullmatch(score)) for score in self.scores),
            "final": self.final and {name: self.final[name] for name in _HEADLINE},
        }

    def summary(self, score: str = FINAL) -> dict[str, Any]:
        summary = read_summary(self._folder, score)
        if self._folder.stamp(f"{score}/{RECEIPT}") is None:
            raise Unreadable(f"{score} has no receipt, so it is not complete")
        return summary

    def receipt(self, score: str = FINAL) -> dict[str, Any]:
        """`state` is `signed`, `intact` (there is no key to check the signature), `broken` or `missing`."""
        return check_receipt(self._run_folder, f"{self.name}/{score}")

    def audit(self, short: bool = False) -> dict[str, Any]:
        """What `playfield audit --json` gives, for this task alone."""
        from harness.audit.run import audit_tasks

        return audit_tasks(self.run, [self], short=short)

    def escapes(self, event: dict[str, Any]) -> list[str]:
        """How a `tool_call` event tried to leave the sandbox, if it did."""
        from harness.audit.escapes import Boundary

        return Boundary(self.run).attempts(event)

    def diff(self, old: str, new: str) -> list[dict[str, Any]]:
        """The files that differ between two scores' controllers. Either may be `workspace`."""
        for name in (old, new):
            if name not in (*self.scores, "workspace"):
                raise Unreadable(f"the task has no score {name!r}")
        folders = (self._folder / (name if name == "workspace" else f"{name}/{CONTROLLER}") for name in (old, new))
        return list(differences(*folders))

    def events(
        self,
        after: int | None = None,
        before: int | None = None,
        limit: int = 200,
        types: Collection[str] | None = None,
    ) -> dict[str, Any]:
        """A page of the transcript, from the offset `after` on or up to `before`, where -1 is the end."""
        if self._folder.stamp(EVENTS) is None:
            return {"events": [], "start": 0, "end": 0, "size": 0, "more_before": False, "more_after": False}
        with self._folder.open(EVENTS) as file:
            return transcript.page(file, self._types, after, before, limit, types)

    def each_event(self, *types: str) -> Iterator[dict[str, Any]]:
        """The events of these types, or of all."""
        page: dict[str, Any] = {"end": 0, "more_after": True}
        while page["more_after"]:
            page = self.events(after=page["end"], limit=1000, types=types or None)
            for event in page["events"]:
                yield event
                if event["end"] - event["offset"] >= lines.LONGEST_SEARCH:
                    return

    def progress(self) -> list[dict[str, Any]]:
        """Each submission and the final, with what the agent had spent by then."""
        spending: dict[str, dict[str, float | None]] = {}
        with suppress(Unreadable), self._folder.open(EVENTS) as file:
            spending = curves.spending_at_scores(file, self._types.read(file))
        points = []
        for score in self.scores:
            submission = _SUBMISSION.fullmatch(score)
            if submission or score == FINAL:
                with suppress(Unreadable):
                    summary = self.summary(score)
                    spent = dict.fromkeys((*curves.AXES, "time", "offset")) | spending.get(score, {})
                    if score == FINAL:  # The final's own time is not the agent's.
                        spent |= {name: self.spent[name] for name in curves.AXES if name in self.spent}
                    figures = {name: summary[name] for name in _HEADLINE} | {"metrics": numbers(summary.get("metrics"))}
                    points.append({"name": score, "submission": submission and int(submission[1]), **figures, **spent})
        return points

    def curves(self, points: int = 1000) -> dict[str, dict[str, list[Any]]]:
        """A trainer's curves by name, each with `step`, `seconds` and `value`."""
        with suppress(Unreadable), self._folder.open(EVENTS) as file:
            return curves.training_curves(file, self._types.read(file), points)
        return {}

    def episodes(
        self, score: str = FINAL, first: int = 0, limit: int = 100, outcomes: Collection[str] | None = None
    ) -> dict[str, Any]:
        """A page of a score's episodes, in brief. `first` counts among those that match."""
        briefs, first = self._briefs(score), max(0, first)
        matching = [index for index, brief in enumerate(briefs) if outcomes is None or brief.outcome in outcomes]
        shown = [briefs[index].shown(index) for index in matching[first : first + max(0, limit)]]
        return {"total": len(briefs), "matching": len(matching), "episodes": shown}

    def find_episode(self, start_id: str, score: str = FINAL) -> int | None:
        return next((index for index, brief in enumerate(self._briefs(score)) if brief.start_id == start_id), None)

    def episode(self, index: int, score: str = FINAL) -> dict[str, Any]:
        briefs = self._briefs(score)
        if not 0 <= index < len(briefs):
            raise Unreadable(f"{score} has {len(briefs)} episodes, and no episode {index}")
        with self._folder.open(f"{score}/{EPISODES}") as file:
            return read_row(file, briefs[index].start, briefs[index].end, index)

    def rows(self, score: str = FINAL) -> Iterator[dict[str, Any]]:
        """Every episode of a score, whole."""
        with self._folder.open(f"{score}/{EPISODES}") as file:
            for index, (start, end) in enumerate(lines.forward(file, 0)):
                yield read_row(file, start, end, index)

    def problem(self) -> Problem[Any]:
        """The rules that it was played by, as installed here."""
        return self._shared.rules.problem(mapping(self.run.config.get("problem")), self.name, self.record)

    def replay(self, index: int, score: str = FINAL) -> Replay:
        name = (self._folder, score, index, self._folder.stamp(f"{score}/{EPISODES}"))
        return self._shared.replays.get(name, lambda: Replay(self.problem(), self.episode(index, score)))

    def preview(self) -> bytes:
        """A PNG of a start: the last score's first, or else one that the agent explored."""
        if self.scores:
            row = next(self.rows(self.scores[-1]), None)
        else:
            row = next(iter(self.events(limit=1, types=["served"])["events"]), None)
        if row is None:
            raise Unreadable("no start has been played")
        with (
            playing("the game cannot be drawn"),
            closing(begin(self.problem(), row["start"], row.get("noise_seed", 0))) as game,
        ):
            return png(game)

    @property
    def _types(self) -> TypeIndex:
        return self._shared.transcripts.get(self._folder, TypeIndex)

    def _briefs(self, score: str) -> list[Brief]:
        with self._folder.open(f"{score}/{EPISODES}") as file:
            return self._shared.episodes.get((self._folder, score), EpisodeIndex).read(file)
