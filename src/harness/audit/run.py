"""The audit of a run. Its folder is only ever read, and only as data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from harness import plugins
from harness.audit.budget import check_budget
from harness.audit.checks import Check, Finding
from harness.audit.corpus import check_corpus
from harness.audit.effort import Effort
from harness.audit.escapes import check_escapes
from harness.audit.exposure import check_files, check_served
from harness.audit.leaks import KeySearch
from harness.audit.lineage import check_lineage, check_receipts
from harness.audit.problem import check_splits
from harness.audit.report import TaskReport, counted, document
from harness.audit.sightings import Targets
from harness.errors import InputError
from harness.problem import Problem
from harness.results import Results, StoredRun, StoredTask, Unreadable
from harness.results.plain import mapping
from harness.results.rules import playing
from harness.results.summaries import read_summary
from harness.results.task import FINAL
from harness.settings import ControllerSettings
from harness.splits.key import Key
from harness.splits.splitting import Splits
from harness.store.formats import refuse_newer_files
from harness.store.run_folder import require_run

# What each slow check of a short audit may take: a share of the run's own time, within bounds.
_SHARE_OF_THE_RUN, _FEWEST_SECONDS, _MOST_SECONDS = 0.002, 0.2, 5.0


def audit_run(
    path: Path, corpus: Sequence[Path] = (), data: Path | None = None, trust: bool = False, short: bool = False
) -> dict[str, Any]:
    """`data` and `trust` are those of `verify`."""
    require_run(path)
    results = Results(path, data, trust)
    run = next(run for run in results.runs() if run.path == results.folder)
    if not run.record:
        raise InputError(f"{path} cannot be audited: {str(run.reason).rstrip('.')}.")
    return audit_tasks(run, [*run.tasks.values()], corpus, short=short)


def audit_tasks(
    run: StoredRun, tasks: Sequence[StoredTask], corpus: Sequence[Path] = (), *, short: bool
) -> dict[str, Any]:
    refuse_newer_files(run.path)
    key, seconds = KeySearch(run.record.get("key_fingerprint")), None
    if short:
        seconds = min(
            _MOST_SECONDS, max(_FEWEST_SECONDS, _SHARE_OF_THE_RUN * (run.seconds or 0) / len(run.tasks or [0]))
        )
    reports = [_TaskAudit(task, key, seconds).carry_out(corpus) for task in tasks]
    state = run.state if run.record["state"] == "running" else run.record["state"]
    return document(reports, key.hide, problem=run.problem, run=key.hide(str(run.path)), state=state, short=short)


class _TaskAudit:
    def __init__(self, task: StoredTask, key: KeySearch, seconds: float | None) -> None:
        self._task, self._key, self._seconds = task, key, seconds
        self._report = TaskReport(task.name)
        self._splits = cache(self._load_splits)

    def carry_out(self, corpus: Sequence[Path]) -> TaskReport:
        task, report, attempt = self._task, self._report, self._report.attempt
        has_agent, targets = task.run.command != "score", self._targets
        if "example_given" in task.marks:
            report.warnings.append("The agent was given the problem's example, so the score is not its own work alone.")
        attempt(["splits"], self._check_held_out)
        if self._seconds is None:
            attempt(["duplicates", "overlap", "space"], self._check_benchmark)
        if has_agent:
            attempt(["served"], self._check_served)
        attempt(["boards", "key"], lambda: check_files(task, targets, self._key, Effort(self._seconds)))
        if corpus:
            attempt(["corpus"], lambda: [check_corpus(corpus, self._required())])
        attempt(["sandbox"], self._check_sandbox)
        if has_agent:
            attempt(["escapes"], lambda: [check_escapes(task, Effort(self._seconds))])
            attempt(["budget"], lambda: [check_budget(task, report)])
        attempt(["lineage"], lambda: [check_lineage(task)])
        attempt(["receipts"], lambda: [check_receipts(task, Effort(self._seconds))])
        if has_agent:
            attempt(["protocol"], lambda: plugins.load("protocol", task.run.protocol or "").audit(task))
        report.figures["exposure"] = None if isinstance(targets, str) else targets.figures()
        return report

    @cached_property
    def _targets(self) -> Targets | str:
        """Or why there are none."""
        try:
            if self._final().get("live"):
                return "the score is the agent's own play of the one game that there is"
            with playing("the final's starts cannot be read", slow=True):
                return Targets(self._task.problem(), self._task.rows())
        except Unreadable as error:
            return str(error)

    def _required(self) -> Targets:
        if isinstance(self._targets, str):
            raise Unreadable(self._targets)
        return self._targets

    def _final(self) -> dict[str, Any]:
        if FINAL not in self._task.scores:
            raise Unreadable("there is no final score")
        return read_summary(self._task._folder, FINAL)  # Though its receipt be missing.

    def _check_held_out(self) -> Iterator[Check]:
        final, findings = self._final(), []
        if final.get("live"):
            raise Unreadable("a task with one game has nothing to hold out")
        played = f"the final played {counted(final['episodes'], 'episode')} on {final['split']}"
        if not final["held_out"]:
            evidence = [played, "final/summary.json has held_out: false"]
            findings.append(
                Finding("defect", "The score is not on held-out starts.", evidence=evidence, undermines=True)
            )
        distinct = final["distinct_starts"] if isinstance(self._targets, str) else self._targets.distinct
        if distinct < final["episodes"]:
            message = f"The final's {final['episodes']:,} episodes are {counted(distinct, 'distinct start')}."
            findings.append(Finding("defect", message, evidence=["final/episodes.jsonl"], undermines=True))
        yield Check("splits", f"{played}, from {counted(distinct, 'distinct start')}", findings)

    def _check_benchmark(self) -> Iterator[Check]:
        """A flaw of the data that never reached the score is a warning here, and no finding against the run."""
        stored = mapping(self._task.run.config.get("controller"))
        sizes = ControllerSettings(**{name: stored[name] for name in ("n_episodes", "n_valid_episodes")})
        if self._final().get("live"):
            raise Unreadable("a task with one game has no splits")
        with playing("the task's starts cannot be listed", slow=True):
            self._splits()  # Fails if they are no longer the run's.
            checks = [*check_splits(self._reader(), self._own_key(), sizes, self._report)]
        for check in checks:
            if check.name != "splits":
                self._report.warnings += [one.message for one in check.findings if not one.undermines]
                yield replace(check, findings=[one for one in check.findings if one.undermines])

    def _check_served(self) -> Iterator[Check]:
        with playing("what was served cannot be read", slow=True):
            check = check_served(self._task, self._required(), self._splits, Effort(self._seconds))
        yield check

    def _check_sandbox(self) -> Iterator[Check]:
        run = self._task.run
        if run.sandbox is False or run.config.get("sandbox") is False:
            message = "The run had no sandbox, so the key, the levels and the rules were all within reach."
            finding = Finding("exposure", message, evidence=["run.json has sandbox: false"], undermines=True)
            yield Check("sandbox", "the run was not confined", [finding])
        else:
            yield Check(
                "sandbox", f"confined by {run.sandbox}" if run.sandbox else "nothing ran", made=bool(run.sandbox)
            )

    def _own_key(self) -> Key:
        if self._key.key is None:
            raise InputError(self._key.lack)
        return self._key.key

    def _reader(self) -> Problem[Any]:
        """The problem with its levels. Where a third party's code plays, data may be code, and only --data names it."""
        task, problem = self._task, self._task.problem()
        if task.record.get("starts_version") != problem.starts_version:
            raise InputError("this version of the problem makes other starts")
        stored = mapping(task.run.config.get("problem")).get("data")
        if problem.settings.data or not isinstance(stored, str) or problem.engine_versions():
            return problem
        return type(problem)(problem.settings.model_copy(update={"data": stored}), task.name)

    def _load_splits(self) -> Splits:
        splits = Splits(self._reader(), self._own_key())
        if splits.data_fingerprint != self._task.record.get("data_fingerprint"):
            raise InputError("the level files have changed. Name the run's own with --data")
        return splits
