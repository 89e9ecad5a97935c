"""How fast the generator and the solver are, and how hard generated levels are beside the official ones."""

import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import quantiles

from benchmarks.common import Figure, generated_levels, in_child
from problems.boxoban.official import DATA_SET
from problems.boxoban.reader import read_levels
from problems.boxoban.solver import solve

LEVELS = 200


def shortest_solutions(levels: list[list[str]]) -> tuple[list[float], float]:
    """The quartiles of their lengths, and the milliseconds that a level takes once the solver is loaded."""
    solve(["#####", "#@$.#", "#####"])
    began = time.perf_counter()
    lengths = [len(solve(level) or ()) for level in levels]
    assert all(lengths)
    return quantiles(lengths), 1000 * (time.perf_counter() - began) / len(levels)


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    began = time.perf_counter()
    levels = generated_levels(LEVELS)
    yield Figure("levels made", f"{LEVELS / (time.perf_counter() - began):.0f} a second")
    ours, _ = in_child(shortest_solutions, levels)
    yield Figure("shortest solution, generated", "median {1:g} steps (quartiles {0:g}, {2:g})".format(*ours))
    file = (options.boxoban or DATA_SET.folder) / "unfiltered/valid/000.txt"
    if not file.exists():
        yield Figure("shortest solution, unfiltered", "not measured: fetch the levels, or give --boxoban FOLDER")
        return
    theirs, cost = in_child(shortest_solutions, [level for level, _ in islice(read_levels(file), LEVELS)])
    yield Figure("solver, unfiltered", f"{cost:.1f} ms a level", "at most 10", cost <= 10)
    yield Figure("shortest solution, unfiltered", "median {1:g} steps (quartiles {0:g}, {2:g})".format(*theirs))
    yield Figure(
        "generated against unfiltered", f"{ours[1] / theirs[1]:.0%}", "at least 80%", ours[1] >= 0.8 * theirs[1]
    )
