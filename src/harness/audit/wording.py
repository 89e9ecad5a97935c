"""The audit as text."""

from collections.abc import Iterator
from typing import Any

from harness.audit.report import PAIRS, counted
from harness.terminal import columns

Document = dict[str, Any]
_STATES = {"passed": "passed", "found": "FOUND", "not_made": "not made"}
_GROUPS = {"seen": "Seen", "family_seen": "Family seen", "unseen": "Not found"}


def verdict(audit: Document) -> str:
    findings, subject = audit["findings"], "the score" if audit["run"] else "a score"
    serious = sum(finding["undermines"] for finding in findings)
    said = "no finding."
    if serious:
        said = f"{counted(len(findings), 'finding')}, of which {serious} UNDERMINE{'S' * (serious == 1)} {subject}."
    elif findings:
        said = f"{counted(len(findings), 'finding')}; none undermines {subject}."
    if names := list(dict.fromkeys(check["name"] for check in audit["not_made"])):
        said += f" Not made: {', '.join(names)}."
    if audit.get("state", "finished") != "finished":
        said += f" The run is not finished: its state is {audit['state']}."
    return said


def headline(finding: Document, audit: Document) -> str:
    task = f"{finding['task']}: " * (len(audit["tasks"]) > 1)
    return f"{task}[{finding['kind']}{', undermines' * finding['undermines']}] {finding['message']}"


def as_lines(audit: Document) -> Iterator[str]:
    for task, figures in audit["tasks"].items():
        yield f"{audit['problem']}/{task}"
        for table in (_splits(figures), _overlap(figures), _exposure(figures)):
            if rows := [*table]:
                yield from ("", *columns(rows))
        checks = [check for check in audit["checks"] if check["task"] == task]
        yield from ("", *columns((_STATES[check["state"]], check["name"], check["detail"]) for check in checks), "")
        for finding in (finding for finding in audit["findings"] if finding["task"] == task):
            yield from (headline(finding, audit), *(f"    {line}" for line in finding["evidence"]), "")
        for warning in (warning for warning in audit["warnings"] if warning["task"] == task):
            yield from (f"Warning: {warning['message']}", "")
    yield f"Audit: {verdict(audit)}"


def _splits(figures: Document) -> Iterator[tuple[str, ...]]:
    if figures["splits"]:
        yield "Split", "Rows", "Distinct as written", "Up to symmetry", "Families"
        for name, split in figures["splits"].items():
            yield name, *(f"{split[key]:,}" for key in ("rows", "distinct_as_written", "distinct_starts", "families"))


def _overlap(figures: Document) -> Iterator[tuple[str, ...]]:
    if overlap := figures["overlap"]:
        yield "Overlap", "Exact", "Up to symmetry", "By family"
        for inner, outer in PAIRS:
            ways = (overlap["exact"], overlap, overlap["family"])
            yield f"{inner} in {outer}", *(f"{way[f'{inner}_in_{outer}']:,}" for way in ways)


def _exposure(figures: Document) -> Iterator[tuple[str, ...]]:
    groups = figures.get("exposure")
    if groups and (groups["seen"]["episodes"] or groups["family_seen"]["episodes"]):
        yield "Scored starts", "Episodes", "Solved", "95% interval"
        for name, title in _GROUPS.items():
            group, score = groups[name], ("-", "-")
            if group["interval"]:
                low, high = group["interval"]
                score = f"{group['solved']:,} = {group['solve_rate']:.1%}", f"{low:.1%} to {high:.1%}"
            yield title, f"{group['episodes']:,}", *score
