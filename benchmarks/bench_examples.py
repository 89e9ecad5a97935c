"""What each problem's example controller scores in a default run, and on the hard suite."""

import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Figure, playfield
from harness import extras, plugins

LEAST_SOLVED = {"arc_agi": 1.0, "ogbench": 0.5}
USUALLY_LEAST, HARD_MOST = 0.95, 0.5


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    for name, problem in plugins.loadable("problem").items():
        if lack := extras.missing(problem.extra):
            yield Figure(name, f"not measured: it {lack}")
            continue
        for is_hard in (False, True)[: 1 + problem.has_hard_suite]:
            began = time.perf_counter()
            result, _ = playfield(folder, "run", f"problem={name}", *["experiment=hard"] * is_hard)
            seconds = time.perf_counter() - began
            assert playfield(folder, "verify", result["run"], "--strict")[0]["ok"]
            for task, record in result["tasks"].items():
                summary, least = record["final"], LEAST_SOLVED.get(name, USUALLY_LEAST)
                optimum = f", {summary['optimality']['ratio']:.2f} times the optimum" if summary["optimality"] else ""
                yield Figure(
                    f"{name}/{task}" + ", experiment=hard" * is_hard,
                    f"{summary['solved']} of {summary['episodes']}{optimum}; {seconds:.0f} s",
                    f"under {HARD_MOST:.0%}" if is_hard else f"at least {least:.0%}",
                    summary["solve_rate"] < HARD_MOST if is_hard else summary["solve_rate"] >= least,
                )
