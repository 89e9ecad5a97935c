"""Opening a data set the size of Boxoban's `unfiltered`: the first time, and from then on."""

import os
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import Figure, scattered_levels, write_levels
from harness.splits.key import Key
from harness.splits.splitting import Splits
from problems.boxoban.problem import Boxoban, BoxobanSettings


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    seeds = iter(range(1001))
    for split, files in (("train", 900), ("valid", 100), ("test", 1)):
        for number in range(files):
            write_levels(folder / "unfiltered" / split / f"{number:03}.txt", scattered_levels(1000, next(seeds)))
    problem = Boxoban(BoxobanSettings(name="boxoban", data=str(folder)), "unfiltered")
    seconds = []
    with patch.dict(os.environ, XDG_CACHE_HOME=str(folder / "cache")):
        for _ in range(2):
            began = time.perf_counter()
            Splits(problem, Key("benchmarks")).training_start(0)
            seconds.append(time.perf_counter() - began)
    yield Figure("index 1,001,000 levels, once", f"{seconds[0]:.0f} s")
    yield Figure("open them afterwards", f"{seconds[1]:.2f} s", "within a second", seconds[1] <= 1)
