"""Collects the checks of each task, and makes the one document that every form of the audit shows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.audit.checks import Check, Finding
from harness.errors import PlayfieldError
from harness.settings import Split

FORMAT = 1
PAIRS: tuple[tuple[Split, Split], ...] = (("valid", "train"), ("test", "train"), ("test", "valid"))
MOST_EVIDENCE = 10
_LONGEST_LINE = 500


@dataclass
class TaskReport:
    task: str
    checks: list[Check] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """What is worth knowing, and is nobody's fault."""
    figures: dict[str, Any] = field(default_factory=lambda: dict.fromkeys(("splits", "overlap", "space")))

    def attempt(self, names: Sequence[str], make: Callable[[], Iterable[Check]]) -> None:
        """A stored run is untrusted, so a check can fail in any way. It is then not made, and the others go on."""
        try:
            for check in make():
                if not isinstance(check, Check) or not all(isinstance(one, Finding) for one in check.findings):
                    raise TypeError("a check must be a Check that holds Findings")
                self.checks.append(check)
        except Exception as error:
            why = str(error) if isinstance(error, PlayfieldError) else f"it broke down: {error!r}"
            lacking = [name for name in names if all(check.name != name for check in self.checks)]
            self.checks += [Check(name, why, made=False) for name in lacking or names[-1:]]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Sequence[object], most: int = MOST_EVIDENCE) -> str:
    return ", ".join(map(str, items[:most])) + f" and {len(items) - most:,} more" * (len(items) > most)


def document(reports: Sequence[TaskReport], clean: Callable[[str], str], **facts: Any) -> dict[str, Any]:
    """`clean` takes the key out of a text."""

    def line(text: object) -> str:
        whole = " ".join(clean(str(text)).split())  # First, as a cut could go through the key.
        return whole if len(whole) <= _LONGEST_LINE else f"{whole[: _LONGEST_LINE - 1]}…"

    checks, findings = [], []
    for report in reports:
        for check in report.checks:
            place = {"task": report.task, "name": line(check.name)}
            checks.append(place | {"state": check.state, "made": bool(check.made), "detail": line(check.detail)})
            for one in check.findings:
                evidence = [*map(line, one.evidence[:MOST_EVIDENCE])]
                if left_out := len(one.evidence) - len(evidence):
                    evidence.append(f"and {left_out:,} more")
                findings.append(
                    {"task": report.task, "check": place["name"], "kind": line(one.kind), "message": line(one.message)}
                    | {"evidence": evidence, "undermines": bool(one.undermines)}
                )
    return {
        "format": FORMAT,
        **facts,
        "undermined": any(one["undermines"] for one in findings),
        "findings": sorted(findings, key=lambda one: not one["undermines"]),
        "warnings": [{"task": report.task, "message": line(text)} for report in reports for text in report.warnings],
        "checks": checks,
        "not_made": [check for check in checks if not check["made"]],
        "overlap": _summed([report.figures["overlap"] for report in reports]),
        "tasks": {report.task: report.figures for report in reports},
    }


def _summed(overlaps: Sequence[dict[str, Any] | None]) -> dict[str, Any]:
    """A count that is unknown for one task is unknown for all."""
    known = [one for one in overlaps if one]

    def sums(parts: list[dict[str, int]]) -> dict[str, int | None]:
        names = [f"{inner}_in_{outer}" for inner, outer in PAIRS]
        return {name: sum(part[name] for part in parts) if len(parts) == len(overlaps) else None for name in names}

    return {**sums(known), **{way: sums([one[way] for one in known]) for way in ("exact", "family")}}
