"""`make bench`, or `make bench ARGS="scoring http"` for some of them."""

import argparse
import os
import platform
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from harness.terminal import note

BENCHMARKS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(BENCHMARKS)}")
    parser.add_argument("--boxoban", type=Path, help="the official levels' folder, if they were not fetched")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"unknown benchmark {min(unknown)}. Choose from: {', '.join(BENCHMARKS)}")
    print(f"{len(os.sched_getaffinity(0))} cores, {platform.machine()}, Python {platform.python_version()}")
    missed = 0
    os.environ["PLAYFIELD_KEY"] = "benchmarks"
    for name in options.names or BENCHMARKS:
        note(f"Measuring {name}")
        with tempfile.TemporaryDirectory() as folder:
            for figure in import_module(f"benchmarks.bench_{name}").measure(Path(folder), options):
                verdict = {None: "", True: f"  met: {figure.target}", False: f"  MISSED: {figure.target}"}[figure.met]
                print(f"{name:10} {figure.what:52} {figure.value}{verdict}", flush=True)
                missed += figure.met is False
    return 1 if missed else 0


sys.exit(main())
