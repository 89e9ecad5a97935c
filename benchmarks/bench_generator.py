"""How fast the generator is, and how hard its levels are beside the official ones."""

import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import quantiles
from unittest.mock import patch

from benchmarks.common import Figure, generated_levels
from problems.boxoban import example
from problems.boxoban.official import DATA_SET
from problems.boxoban.reader import read_levels
from problems.boxoban.rules import Sokoban

LEVELS = 200


def shortest_solutions(levels: list[list[str]]) -> list[float]:
    """The quartiles. With no greed, the example's search is A*, and finds the fewest steps."""
    with patch.multiple(example, GREED=1, MOST_POSITIONS=10**9):
        lengths = [len(example.Search(Sokoban(level).observe()[0]).solve(1000)) for level in levels]
    assert all(lengths)
    return quantiles(lengths)


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    began = time.perf_counter()
    levels = generated_levels(LEVELS)
    yield Figure("levels made", f"{LEVELS / (time.perf_counter() - began):.0f} a second")
    ours = shortest_solutions(levels)
    yield Figure("shortest solution, generated", "median {1:g} steps (quartiles {0:g}, {2:g})".format(*ours))
    file = (options.boxoban or DATA_SET.folder) / "unfiltered/valid/000.txt"
    if not file.exists():
        yield Figure("shortest solution, unfiltered", "not measured: fetch the levels, or give --boxoban FOLDER")
        return
    theirs = shortest_solutions([level for level, _ in islice(read_levels(file), LEVELS)])
    yield Figure("shortest solution, unfiltered", "median {1:g} steps (quartiles {0:g}, {2:g})".format(*theirs))
    yield Figure(
        "generated against unfiltered", f"{ours[1] / theirs[1]:.0%}", "at least 80%", ours[1] >= 0.8 * theirs[1]
    )
