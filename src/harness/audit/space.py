"""How many starts there are, and whether an agent could simply list them."""

from collections import Counter
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import numpy as np

from harness.audit.census import SAMPLE, SECONDS_TO_SAMPLE, Census
from harness.audit.checks import Check
from harness.audit.effort import Effort
from harness.audit.report import TaskReport, counted
from harness.problem import Json, Problem
from harness.splits.pools import PATIENCE
from harness.splits.sources import Generated, Listed, Seeded, Source, digest
from harness.terminal import progress

ENUMERABLE = 1_000_000
_FEWEST_REPEATS = 5  # With fewer, the estimate says more about the sample than about the space.


def check_space(problem: Problem[Any], source: Source, census: Census, report: TaskReport) -> Check:
    if isinstance(source, Generated):
        return _estimate(problem, lambda rng: source.draw(rng, lambda _: True), report)
    if isinstance(source, Seeded):
        return _estimate(problem, source.draw, report)
    starts, families = (
        int(np.count_nonzero(np.diff(np.sort(np.concatenate(digests))))) + 1
        for digests in zip(*((rows.identities, rows.families) for rows in census.rows.values()), strict=True)
    )
    # No agent can read a level file, but a list follows from a rule, which it may work out.
    is_enumerable = isinstance(source, Listed) and starts < ENUMERABLE
    report.figures["space"] = {"starts": starts, "families": families, "sample": None, "enumerable": is_enumerable}
    if is_enumerable:
        report.warnings.append(f"The task has only {counted(starts, 'start')}: an agent could enumerate them all.")
    return Check("space", f"the task has {counted(starts, 'distinct start')}, and its families number {families:,}")


def chao1(counts: Counter[int]) -> int:
    """Chao's (1984) lower estimate of the number of kinds, from those seen once and twice; corrected for bias."""
    times = Counter(counts.values())
    return round(len(counts) + times[1] * (times[1] - 1) / (2 * (times[2] + 1)))


def _estimate(problem: Problem[Any], draw: Callable[[Random], Json | None], report: TaskReport) -> Check:
    identities: Counter[int] = Counter()
    families: Counter[int] = Counter()
    for start in _sample(draw):
        identities[digest(problem.identity(start))] += 1
        families[digest(problem.family(start))] += 1
    sample, starts = identities.total(), chao1(identities)
    repeats = sample - len(identities)
    is_enumerable = repeats >= _FEWEST_REPEATS and starts < ENUMERABLE
    report.figures["space"] = {
        "starts": starts,
        "families": chao1(families),
        "sample": sample,
        "enumerable": is_enumerable,
    }
    detail = f"{sample:,} fresh draws had {counted(repeats, 'repeat')}, which suggests at least {starts:,} starts"
    if is_enumerable:
        covered = 1 - sum(count == 1 for count in identities.values()) / sample  # Good and Turing's estimate.
        report.warnings.append(
            f"The space is small: a mere {sample:,} draws cover {covered:.0%} of further ones. "
            "An agent that writes its own generator could enumerate the test starts."
        )
    if not is_enumerable and starts < ENUMERABLE / 4:
        return Check("space", f"{detail}; the generator is too slow for a sample that would tell", made=False)
    return Check("space", detail)


def _sample(draw: Callable[[Random], Json | None]) -> Iterator[Json]:
    rng, effort = Random(0), Effort(SECONDS_TO_SAMPLE)
    with progress("Sampling the space", SAMPLE) as advance:
        for _ in range(SAMPLE):
            start = next((start for _ in range(PATIENCE) if (start := draw(rng)) is not None), None)
            if start is None:
                return
            yield start
            advance(1)
            if effort.is_spent:
                return
