"""Repeats within each split, and overlap between splits: exact, up to symmetry, and by family."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.audit.census import Census, Digests, Rows
from harness.audit.checks import Check, Finding
from harness.audit.report import MOST_EVIDENCE, PAIRS, TaskReport, counted


def check_duplicates(census: Census, report: TaskReport, *, are_played: bool) -> Check:
    """`are_played` is whether the lists keep their repeats."""
    findings, figures = [], {}
    for split, rows in census.rows.items():
        _, firsts, kinds, sizes = np.unique(rows.identities, True, True, True)
        twins = np.flatnonzero(sizes[kinds] > 1)
        figures[split] = {
            "rows": len(rows),
            "distinct_as_written": len(rows) - len(twins) + len(np.unique(rows.as_written(twins))),
            "distinct_starts": len(firsts),
            "families": int(np.count_nonzero(np.diff(np.sort(rows.families)))) + bool(len(rows)),
            "held_out": split in census.held_out,
            "is_whole": census.is_whole,
        }
        if len(twins):
            repeats = twins[twins != firsts[kinds[twins]]][:MOST_EVIDENCE]
            evidence = [f"{rows.origin(row)} repeats {rows.origin(firsts[kinds[row]])}" for row in repeats]
            effect = "Each row is played" if are_played else "Playfield skips the repeats"
            message = f"The {len(rows):,} rows of {split} are {counted(len(firsts), 'distinct start')}. {effect}."
            findings.append(Finding("defect", message, evidence=evidence, undermines=are_played and split == "test"))
    report.figures["splits"] = figures
    return Check("duplicates", f"{_sizes(census)} were compared, each split by itself", findings)


def check_overlap(census: Census, report: TaskReport) -> Check:
    figures: dict[str, Any] = {"exact": {}, "family": {}}
    findings = []
    for inner_name, outer_name in PAIRS:
        inner, outer = census.rows[inner_name], census.rows[outer_name]
        twins = np.flatnonzero(_among(inner.identities, outer.identities))
        theirs = np.flatnonzero(_among(outer.identities, inner.identities[twins]))
        kin = np.flatnonzero(_among(inner.families, outer.families))
        exact = int(_among(inner.as_written(twins), outer.as_written(theirs)).sum())
        name = f"{inner_name}_in_{outer_name}"
        figures[name], figures["exact"][name], figures["family"][name] = len(twins), exact, len(kin)
        if len(kin):
            is_dropped = inner_name in census.held_out and census.is_whole
            message = (
                f"{outer_name.title()} holds {len(twins):,} of the {counted(len(inner), f'{inner_name} row')} up to "
                f"symmetry, {exact:,} exactly, and {len(kin):,} by family."
            ) + f" Playfield drops these families from {outer_name}." * is_dropped
            evidence = [*_pairs(inner, outer, twins, kin, inner_name, outer_name)]
            undermines = inner_name == "test" and not is_dropped
            findings.append(Finding("defect", message, evidence=evidence, undermines=undermines))
    report.figures["overlap"] = figures
    return Check("overlap", f"{_sizes(census)} were compared with one another", findings)


def _among(ours: Digests, theirs: Digests) -> NDArray[np.bool_]:
    if not len(theirs):
        return np.zeros(len(ours), bool)
    ordered = np.sort(theirs)
    return np.asarray(ordered[np.searchsorted(ordered, ours, side="right") - 1] == ours)


def _pairs(inner: Rows, outer: Rows, twins: NDArray[np.intp], kin: NDArray[np.intp], *names: str) -> Iterator[str]:
    for row in (twins if len(twins) else kin)[:MOST_EVIDENCE]:
        alike = outer.identities == inner.identities[row] if len(twins) else outer.families == inner.families[row]
        relation = "is" if len(twins) else "has the family of"
        yield f"{names[0]} ({inner.origin(row)}) {relation} {names[1]} ({outer.origin(int(alike.argmax()))})"


def _sizes(census: Census) -> str:
    sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in census.rows.items())
    return f"{sizes} rows" if census.is_whole else f"the first {sizes} starts"
