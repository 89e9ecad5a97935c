"""Intervals for rates."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

_Z = NormalDist().inv_cdf(0.975)


def wilson(rate: float, trials: float) -> tuple[float, float]:
    """The 95% Wilson score interval. `trials` may be an effective, fractional count."""
    spread = _Z * _Z / trials
    centre = (rate + spread / 2) / (1 + spread)
    half = math.sqrt(spread * rate * (1 - rate) + spread * spread / 4) / (1 + spread)
    return (0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half)


def effective_trials(solved: NDArray[np.bool_], families: NDArray[np.uint64], distinct_starts: int) -> float:
    """How many independent trials these episodes are worth, given that a family's starts are alike.

    The design effect is the cluster-robust variance of the rate over the binomial one. It is kept
    between 1 and its value for families whose starts all end alike, which is also assumed when the
    episodes can't tell (all solved, none solved, or one family).
    """
    count = len(solved)
    _, member_of, sizes = np.unique(families, return_inverse=True, return_counts=True)
    worst = float(np.dot(sizes, sizes)) / count
    rate = float(solved.mean())
    effect = worst
    if 0 < rate < 1 and len(sizes) > 1:
        residuals = np.bincount(member_of, weights=solved) - sizes * rate
        robust = math.fsum(residuals * residuals) * len(sizes) / (len(sizes) - 1)
        effect = min(worst, max(1.0, robust / (count * rate * (1 - rate))))
    return min(count / effect, distinct_starts)
