"""Estimates over tasks, whose intervals allow for both kinds of chance: in the runs, and in the starts.

Tasks are fixed strata. In each, runs are one sample and families of starts another, and the two are crossed: all
runs play the same starts, so more runs never average the luck of the starts away.
docs/reference/report.md has the methods.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from harness.statistics import Floats, Interval, effective_trials, interquartile_mean, margin, rate_interval, wilson

_RESAMPLES = 2000

Ids = NDArray[np.uint64]
Estimate = tuple[float, Interval | None]


@dataclass(frozen=True)
class Sample:
    """One run's figure on one task, and the episodes that it is the mean of, if it is such a mean."""

    value: float
    values: Floats | None = None
    starts: Ids | None = None
    families: Ids | None = None

    @classmethod
    def of(cls, values: Floats, starts: Ids, families: Ids) -> Sample:
        return cls(float(values.mean()), values, starts, families)

    @cached_property
    def trials(self) -> float | None:
        """How many independent episodes those of a rate are worth."""
        if self.values is None or self.starts is None or self.families is None:
            return None
        return effective_trials(self.values > 0, self.families, len(np.unique(self.starts)))

    def on(self, starts: Ids) -> Sample:
        if self.values is None or self.starts is None or self.families is None:
            return self
        kept = np.isin(self.starts, starts)
        return Sample.of(self.values[kept], self.starts[kept], self.families[kept])


class Stratum:
    """The replicates of one entry on one task."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples, self.runs = samples, len(samples)
        self.values = np.array([sample.value for sample in samples])
        self.mean = float(self.values.mean())
        self.run_variance = float(self.values.var(ddof=1)) / self.runs if self.runs > 1 else 0.0
        played = [(s.values, s.families) for s in samples if s.values is not None and s.families is not None]
        self.families: Ids = np.unique(np.concatenate([np.zeros(0, np.uint64), *(ids for _, ids in played)]))
        self.pulls = np.zeros(len(self.families))
        """How far each family moves the mean. Their squares add up to the variance of a bootstrap of families."""
        own = 0.0
        for values, families in played:
            places = np.searchsorted(self.families, families)
            pulls = np.bincount(places, values - values.mean(), len(self.families)) / len(values) / self.runs
            self.pulls += pulls
            own += float(pulls @ pulls)
        whole = float(self.pulls @ self.pulls)
        self.start_variance = whole * _unbiasing(len(self.families))
        shared = whole if self.runs == 1 else (whole - own) * self.runs / (self.runs - 1)
        self.shared_variance = shared * _unbiasing(len(self.families))
        """The part of the starts' variance that all runs have in common. The rest shows as spread between runs."""

    @property
    def has_spread(self) -> bool:
        return self.runs > 1 or len(self.families) > 1

    @cached_property
    def starts_in_common(self) -> Ids:
        listed = [sample.starts for sample in self.samples if sample.starts is not None]
        listed = list({starts.tobytes(): starts for starts in listed}.values())
        return np.unique(reduce(np.intersect1d, listed)) if listed else np.zeros(0, np.uint64)

    @cached_property
    def wilson(self) -> Interval:
        """Of a rate, from the starts alone. For one run it is the interval of its summary."""
        trials = [sample.trials for sample in self.samples if sample.trials]
        count = max(trials, default=1.0)
        if self.runs > 1 and self.start_variance > 1e-20:
            count = min(max(count, self.mean * (1 - self.mean) / self.start_variance), max(count, sum(trials)))
        return wilson(self.mean, count)


def mean(strata: Sequence[Stratum], is_rate: bool) -> Estimate:
    """Every task weighs the same. The bootstrap's variance of a mean is known exactly, so nothing is drawn."""
    return _estimate(strata, is_rate, lambda values: values @ _weights(strata), margin(_parts(strata)))


def iqm(strata: Sequence[Stratum], is_rate: bool) -> Estimate:
    """The interquartile mean of all runs on all tasks."""
    weights, rng = _weights(strata), np.random.default_rng(0)
    if len(weights) < 4:  # Nothing is trimmed.
        return mean(strata, is_rate)
    resampled = []
    for stratum in strata:
        spread = (stratum.values - stratum.mean) * math.sqrt(_unbiasing(stratum.runs))
        luck_of_starts = rng.normal(0, math.sqrt(max(0.0, stratum.shared_variance)), (_RESAMPLES, 1))
        resampled.append(stratum.mean + rng.choice(spread, (_RESAMPLES, stratum.runs)) + luck_of_starts)
    variance = float(interquartile_mean(np.hstack(resampled), weights).var())
    parts = _parts(strata)
    of_mean = math.fsum(max(0.0, part) for part, _ in parts)
    half_width = margin(parts) * math.sqrt(variance / of_mean) if of_mean > 0 else 0.0
    return _estimate(strata, is_rate, lambda values: interquartile_mean(values, weights), half_width)


def difference(pairs: Sequence[tuple[Stratum, Stratum]], is_rate: bool) -> Estimate:
    """The mean over tasks of the first less the second. Luck in the starts that they share cancels."""
    tasks = len(pairs)
    estimate = math.fsum(a.mean - b.mean for a, b in pairs) / tasks
    if not is_rate and not all(a.has_spread and b.has_spread for a, b in pairs):
        return estimate, None
    parts, start_parts, centre = [], [], 0.0
    for a, b in pairs:
        _, in_a, in_b = np.intersect1d(a.families, b.families, assume_unique=True, return_indices=True)
        families, gap = max(1, min(len(a.families), len(b.families))), a.mean - b.mean
        common = 2 * float(a.pulls[in_a] @ b.pulls[in_b]) * _unbiasing(families)
        parts += [(a.run_variance, a.runs - 1), (b.run_variance, b.runs - 1)]
        parts.append((a.shared_variance + b.shared_variance - common, max(1, families - 1)))
        variance = max(0.0, a.start_variance + b.start_variance - common)
        if is_rate:  # One more win and one more loss, so that agreeing on every episode leaves a width (Bonett, Price).
            size = families + 2 / tasks
            squares = variance * (families - 1) * families + families * gap**2 + 2 / tasks
            gap *= families / size
            start_parts.append(((squares / size - gap**2) / size, math.inf))
        else:
            start_parts.append((variance, max(1, families - 1)))
        centre += gap / tasks
    whole, of_starts = margin(parts) / tasks, margin(start_parts) / tasks
    low, high = min(estimate - whole, centre - of_starts), max(estimate + whole, centre + of_starts)
    return estimate, (max(-1.0, low), min(1.0, high)) if is_rate else (low, high)


def _estimate(
    strata: Sequence[Stratum], is_rate: bool, statistic: Callable[[Floats], Floats], half_width: float
) -> Estimate:
    values = np.concatenate([stratum.values for stratum in strata])
    estimate = float(np.clip(statistic(values), values.min(), values.max()))
    if not is_rate and not all(stratum.has_spread for stratum in strata):
        return estimate, None
    if is_rate and len(values) == 1:
        return estimate, strata[0].wilson
    low, high = rate_interval(estimate, half_width) if is_rate else (estimate - half_width, estimate + half_width)
    # Runs that happen to agree, or that solve everything, prove no more than their starts allow.
    reaches = np.repeat([_reach(stratum, is_rate) for stratum in strata], [stratum.runs for stratum in strata], axis=0)
    least, most = statistic(values + reaches.T / math.sqrt(len(strata)))
    low, high = min(low, float(least)), max(high, float(most))
    return estimate, (max(0.0, low), min(1.0, high)) if is_rate else (low, high)


def _reach(stratum: Stratum, is_rate: bool) -> Interval:
    if is_rate:
        return stratum.wilson[0] - stratum.mean, stratum.wilson[1] - stratum.mean
    half_width = margin([(stratum.start_variance, len(stratum.families) - 1)])
    return -half_width, half_width


def _parts(strata: Sequence[Stratum]) -> list[tuple[float, float]]:
    parts = [(stratum.run_variance, stratum.runs - 1) for stratum in strata]
    parts += [(stratum.shared_variance, len(stratum.families) - 1) for stratum in strata]
    return [(variance / len(strata) ** 2, freedom) for variance, freedom in parts]


def _weights(strata: Sequence[Stratum]) -> Floats:
    return np.concatenate([np.full(stratum.runs, 1 / stratum.runs / len(strata)) for stratum in strata])


def _unbiasing(count: int) -> float:
    return count / (count - 1) if count > 1 else 0.0
