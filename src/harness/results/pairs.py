"""One entry against another, on the tasks and the episodes that they share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.results.conditions import Column, of_one_split
from harness.results.entries import Entry, unequal_limits
from harness.results.estimates import Ids, Sample, Stratum, difference
from harness.statistics import Floats, holm, permutation_test, probability_above, sign_test

_LEVEL = 0.05


def pairs_of(
    matches: Sequence[tuple[Entry, Entry]], split: Any, is_rate: bool, higher_is_better: bool
) -> list[dict[str, Any]]:
    """Entries with no column in common make no pair."""
    pairs = [
        _pair(a, b, shared, is_rate, higher_is_better)
        for a, b in matches
        if (shared := of_one_split([column for column in a.strata if column in b.strata], split))
    ]
    tested = [pair for pair in pairs if pair["p_value"] is not None]
    for pair, adjusted in zip(tested, holm([pair["p_value"] for pair in tested]), strict=True):
        pair["p_holm"] = adjusted
    return pairs


def _pair(a: Entry, b: Entry, columns: list[Column], is_rate: bool, higher_is_better: bool) -> dict[str, Any]:
    sign = 1 if higher_is_better else -1
    strata, gaps, shared, notes = [], [], 0, unequal_limits(a, b, columns)
    for column in columns:
        ours, theirs = a.strata[column], b.strata[column]
        starts = np.intersect1d(ours.starts_in_common, theirs.starts_in_common, assume_unique=True)
        if len(starts):
            played = max(len(s.starts) for s in (*ours.samples, *theirs.samples) if s.starts is not None)
            if len(starts) < played:
                notes.append(f"On {column.name}, only the {len(starts)} of {played} episodes that all played count.")
                ours, theirs = (Stratum([sample.on(starts) for sample in one.samples]) for one in (ours, theirs))
            gaps.append(sign * _gaps_by_family(ours.samples, theirs.samples, starts))
            shared += len(starts)
        elif len(ours.families) and len(theirs.families):
            notes.append(f"On {column.name} they cannot be paired: no episode was played by all their runs.")
        strata.append((ours, theirs))
    estimate, interval = difference(strata, is_rate)
    by_run = [(sign * ours.values, sign * theirs.values) for ours, theirs in strata]
    chance, chance_interval = probability_above(by_run)
    every_gap = np.concatenate([np.zeros(0), *gaps])
    wins, losses = int((every_gap > 1e-9).sum()), int((every_gap < -1e-9).sum())
    pair = {
        "a": a.name,
        "b": b.name,
        "tasks": [column.name for column in columns],
        "difference": estimate,
        "interval": interval and list(interval),
        "probability_of_improvement": chance,
        "probability_interval": list(chance_interval),
        "paired": len(gaps) == len(columns),
        "shared_episodes": shared,
        "wins": wins,
        "losses": losses,
        "ties": len(every_gap) - wins - losses,
        "p_value": sign_test(wins, losses) if gaps else None,
        "p_holm": None,
        "p_runs": permutation_test(by_run) if any(len(x) + len(y) > 2 for x, y in by_run) else None,
        "notes": notes,
    }
    return pair | {"verdict": _verdict(pair, min(stratum.runs for both in strata for stratum in both))}


def _gaps_by_family(ours: Sequence[Sample], theirs: Sequence[Sample], starts: Ids) -> Floats:
    """As many runs count on each side: with one against three, equal agents would not win equally often."""
    runs = min(len(ours), len(theirs))
    gaps = sum(_by_start(x, starts) - _by_start(y, starts) for x, y in zip(ours[:runs], theirs[:runs], strict=True))
    first = next(sample for sample in ours if sample.starts is not None)
    assert first.starts is not None
    assert first.families is not None
    families = first.families[np.unique(first.starts, return_index=True)[1]]
    return np.bincount(np.unique(families, return_inverse=True)[1], np.asarray(gaps)).astype(float)


def _by_start(sample: Sample, starts: Ids) -> Floats:
    if sample.starts is None:  # An unfinished run that counts as zero.
        return np.full(len(starts), sample.value)
    places = np.searchsorted(starts, sample.starts)
    return np.bincount(places, sample.values, len(starts)) / np.bincount(places, minlength=len(starts))


def _verdict(pair: dict[str, Any], fewest_runs: int) -> str:
    if pair["interval"] is None:
        return "No conclusion: that takes more than one run of each."
    low, high = pair["interval"]
    is_test_against = fewest_runs == 1 and pair["paired"] and pair["p_value"] >= _LEVEL
    if low <= 0 <= high or is_test_against:
        return "No difference is shown: chance could account for it."
    finding = f"{pair['a']} is {'higher' if low > 0 else 'lower'} than {pair['b']}"
    if fewest_runs == 1:
        return f"{finding} in these runs. One run does not show how the next would go."
    return f"{finding}, by more than the chance in runs and starts."
