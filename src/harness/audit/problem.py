"""The audit of a problem or a data set, with no run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness import plugins
from harness.audit.census import take_census
from harness.audit.checks import Check, Finding
from harness.audit.corpus import check_corpus
from harness.audit.leaks import KeySearch
from harness.audit.overlap import check_duplicates, check_overlap
from harness.audit.report import TaskReport, document
from harness.audit.sightings import Targets
from harness.audit.space import check_space
from harness.problem import Problem
from harness.settings import ControllerSettings, RunSettings
from harness.splits.key import Key, find_or_make_key
from harness.splits.sources import Seeded
from harness.splits.splitting import FEWEST_FAMILIES, EpisodeLists, Splits


def audit_problem(settings: RunSettings, corpus: Sequence[Path] = ()) -> dict[str, Any]:
    key, reports = find_or_make_key(), []
    for task in settings.problem.tasks:
        problem = plugins.load("problem", settings.problem.name)(settings.problem, task)
        reports.append(report := TaskReport(task))
        report.checks += check_splits(problem, key, settings.controller, report)
        if corpus:
            listed = EpisodeLists(Splits(problem, key), "test").take(settings.controller.n_episodes, 0)
            targets = Targets(problem, [{"start": draw.start} for draw in listed])
            report.checks.append(check_corpus(corpus, targets))
            report.figures["exposure"] = targets.figures()
    return document(reports, KeySearch(key.fingerprint).hide, problem=settings.problem.name, run=None)


def check_splits(
    problem: Problem[Any], key: Key, controller: ControllerSettings, report: TaskReport
) -> Iterator[Check]:
    source = problem.source()
    census, is_seeded = take_census(problem, source, key, controller), isinstance(source, Seeded)
    findings = []
    if "test" not in census.held_out:
        cause = "it is split by seed" if is_seeded else f"it has too few families: {FEWEST_FAMILIES} is the least"
        findings.append(Finding("defect", "The task holds nothing out.", evidence=[cause], undermines=True))
    yield Check("splits", f"held out by family: {', '.join(sorted(census.held_out)) or 'nothing'}", findings)
    yield check_duplicates(census, report, are_played=is_seeded)
    yield check_overlap(census, report)
    yield check_space(problem, source, census, report)
