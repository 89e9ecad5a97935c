"""Takes one metric from each task of some runs, and accounts for every task that gives none."""

from collections.abc import Iterable
from typing import Any

from harness.errors import InputError, NewerFormat, Unreadable, unknown_name
from harness.results.conditions import canonical, conditions_of
from harness.results.entries import settings_of
from harness.results.estimates import Sample
from harness.results.metrics import BUILT_IN, SOLVE_RATE, figures_of
from harness.results.plain import mapping, text, whole
from harness.results.run import StoredRun
from harness.results.task import StoredTask
from harness.splits.key import KEY_VARIABLE
from harness.terminal import progress

_ENDED_EARLY = ("crashed", "interrupted", "incomplete")


class Gathered:
    def __init__(self, runs: Iterable[StoredRun], metric: str, include_unfinished: bool) -> None:
        self.metric = metric
        self.samples: dict[StoredTask, Sample] = {}
        self.tasks: list[StoredTask] = []
        """Scored or not, but without copies."""
        self.hidden: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self._offered, self._unsigned = {SOLVE_RATE}, 0
        self._counts_zeros = include_unfinished and metric == SOLVE_RATE
        if include_unfinished and not self._counts_zeros:
            self.notes.append(f"Unfinished runs have no {metric}, and stay left out.")
        distinct = sorted({run.path: run for run in runs}.values(), key=lambda run: (run.started or "", run.path))
        self._has_one_root = len({run._folder.root for run in distinct}) == 1
        originals: dict[str, StoredRun] = {}
        self._repeats = _repeats([task for run in distinct for task in run.tasks.values()])
        with progress("Reading scores", len(distinct)) as advance:
            for run in distinct:
                if not run.tasks:
                    self._hide(run, None, run.state, run.reason)
                for task in run.tasks.values():
                    # Timings make each real score unlike any other.
                    same = canonical([run.started, run.config, task.final]) if task.final else f"{run.path}/{task.name}"
                    if (original := originals.setdefault(same, run)) is run:
                        self._take(task)
                    else:
                        self._hide(run, task.name, "copy", f"it is a copy of {self.name(original)}")
                advance(1)
        if self._unsigned:
            self.notes.append(
                f"The signatures of {self._unsigned} of {len(self.samples)} scores are unchecked. "
                f"Set {KEY_VARIABLE} to the key that they were made with."
            )
        self.metrics = [name for name in BUILT_IN if name in self._offered] + sorted(self._offered - set(BUILT_IN))
        if metric not in (*self._offered, *BUILT_IN):
            raise InputError(unknown_name("metric", metric, self.metrics))

    def name(self, run: StoredRun) -> str:
        return run.id if self._has_one_root else whole(str(run.path))

    def _take(self, task: StoredTask) -> None:
        self.tasks.append(task)
        if task.final is None:
            if self._counts_zeros and task.state in _ENDED_EARLY and not task.run.config.get("dry_run"):
                self.samples[task] = Sample(0.0)
            else:
                self._hide(task.run, task.name, task.state, task.error or task.run.reason)
            return
        if first := self._repeats.get(task):
            self._hide(task.run, task.name, "copy", f"it trained the same controller as {self.name(first.run)}")
            return
        try:
            figures = figures_of(task)
        except Unreadable as error:
            self._hide(task.run, task.name, "newer_format" if isinstance(error, NewerFormat) else "damaged", str(error))
            return
        self._offered.update(figures.samples)
        if self.metric not in figures.samples:
            self._hide(task.run, task.name, task.state, f"it has no {self.metric}")
            return
        self.samples[task] = figures.samples[self.metric]
        self._unsigned += not figures.is_signed
        if caveat := text(mapping(task.record.get("agent")).get("caveat")):
            self._note(f"{task.run.label}: {caveat}")
        if figures.lacks_families:
            self._note(
                f"Starts of {task.run.problem}/{task.name} share families that only its missing rules can name, "
                "so its intervals and p-values may be too small."
            )

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _hide(self, run: StoredRun, task: str | None, state: str, reason: str | None) -> None:
        reason = reason or "it has no final score"
        self.hidden.append({"run": self.name(run), "task": task, "state": state, "reason": reason})


def _repeats(tasks: list[StoredTask]) -> dict[StoredTask, StoredTask]:
    """Training again from one seed shows nothing of how runs differ. Of such runs, the longest score counts."""
    kept: dict[str, StoredTask] = {}
    repeats = {}
    trained = [(task, task.final) for task in tasks if task.kind == "trainer" and task.final]
    for task, final in sorted(trained, key=lambda one: -one[1]["episodes"]):
        game = [task.run.problem, task.name, conditions_of(task), mapping(task.run.config.get("problem")).get("seed")]
        same = canonical([game, settings_of(task), task.run.seed, final["controller_sha256"]])
        if kept.setdefault(same, task) is not task:
            repeats[task] = kept[same]
    return repeats
