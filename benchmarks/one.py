"""One benchmark's process, as `running.py` starts it: NAME, the results' folder, and Boxoban's."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from benchmarks.common import Figure, spared
from benchmarks.saved import Saved


def figures(name: str, options: Namespace) -> Iterator[Figure]:
    yield from import_module(f"benchmarks.bench_{name}").measure(options.saved.work(name), options)


if __name__ == "__main__":
    name, saved = sys.argv[1], Saved(Path(sys.argv[2]))
    for figure in spared(f"`{name}`", figures(name, Namespace(saved=saved, boxoban=Path(sys.argv[3])))):
        saved.add(name, figure)
