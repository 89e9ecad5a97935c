"""Makes a table of the sequence learners for docs/benchmarks.md: `python -m benchmarks.maze_tables 8x8`.

Runs that are finished in the folder are kept, so the same command goes on after an interruption.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.scores import RANDOM
from harness import Results, StoredRun, compare

LEARNERS = {"dqn": "DQN", "dar": "DAR", "temporl": "TempoRL", "gps": "GPS", "gps_e2e": "GPS-E2E"}
CONDITIONS = {
    "8x8": ("experiment=mazes_8x8",),
    "rooms": ("experiment=mazes_rooms",),
    "local": ("experiment=mazes_8x8", "problem.view=LOCAL_VIEW"),
    "sticky": ("experiment=mazes_8x8", "problem.sticky_prob=0.25"),
}
METRICS = {
    "solve_rate": ("Success, %", 100, 1),
    "path_efficiency": ("Path efficiency", 1, 2),
    "success_weighted_efficiency": ("Weighted by efficiency", 1, 2),
    "decisions": ("Decisions an episode", 1, 1),
}


class Study:
    def __init__(self, folder: Path, condition: str, seeds: int) -> None:
        self.folder, self.overrides, self.seeds = folder.resolve() / condition, CONDITIONS[condition], range(seeds)
        self.folder.mkdir(parents=True, exist_ok=True)

    def finished(self, name: str, seed: int) -> StoredRun | None:
        runs = Results(self.folder).runs(name)
        return next((run for run in runs if run.state == "finished" and run.config["seed"] == seed), None)

    def made(self, name: str, seed: int, *arguments: str) -> StoredRun:
        """The finished run of this name and seed, which is made first if there is none."""
        if run := self.finished(name, seed):
            return run
        program, where = Path(sys.executable).with_name("playfield"), f"output_root='{self.folder}'"
        command = [str(program), *arguments, *self.overrides, where, f"experiment_name={name}", f"seed={seed}"]
        wall, cpu = time.monotonic(), _cpu_seconds()
        status = subprocess.run([*command, "controller.n_videos=0"], stdout=sys.stderr, check=False).returncode
        if status or not (run := self.finished(name, seed)):
            sys.exit(f"{' '.join(command)} did not finish")
        self._timing(name, seed).write_text(json.dumps([time.monotonic() - wall, _cpu_seconds() - cpu]))
        return run

    def rows(self, learners: Sequence[str]) -> Iterator[list[str]]:
        for agent in learners:
            greedy = [self.made(agent, seed, "run", f"agent={agent}") for seed in self.seeds]
            timings = [json.loads(path.read_text()) for s in self.seeds if (path := self._timing(agent, s)).exists()]
            seconds = " / ".join(f"{fmean(clock):.0f}" for clock in zip(*timings, strict=True))
            yield [LEARNERS[agent], "greedy", *_figures(greedy), seconds]
            sampled = [
                self.made(f"{agent}_sampled", seed, "score", _controller(run), "+controller.options.greedy=false")
                for seed, run in enumerate(greedy)
            ]
            yield ["", "sampled", *_figures(sampled), ""]
        (source := self.folder / "random_moves.py").write_text(RANDOM)
        yield ["Random moves", "", *_figures([self.made("random", 0, "score", str(source))]), ""]

    def _timing(self, name: str, seed: int) -> Path:
        return self.folder / f"{name}_{seed}_seconds.json"


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _controller(run: StoredRun) -> str:
    (task,) = run.tasks
    return str(run.path / task / "final" / "controller")


def _figures(runs: list[StoredRun]) -> Iterator[str]:
    for metric, (_, scale, digits) in METRICS.items():
        entries = compare(runs, metric=metric, by="experiment").as_dict()["entries"]
        value, interval = (entries[0]["value"], entries[0]["interval"]) if entries else (None, None)
        text = "" if value is None else f"{scale * value:.{digits}f}"
        yield text + (f" ({scale * interval[0]:.{digits}f} to {scale * interval[1]:.{digits}f})" if interval else "")
    finals: list[Any] = [task.final for run in runs for task in run.tasks.values()]
    yield f"{fmean(final['decisions'] / final['steps'] for final in finals):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.maze_tables", description=__doc__)
    parser.add_argument("table", choices=CONDITIONS)
    parser.add_argument("--seeds", type=int, choices=range(1, 101), metavar="N", help="3 for 8x8, and otherwise 1")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=list(LEARNERS))
    parser.add_argument("--folder", type=Path, default=Path("experiments/maze_tables"))
    options = parser.parse_args()
    os.environ.setdefault("PLAYFIELD_KEY", "mazes")
    study = Study(options.folder, options.table, options.seeds or (3 if options.table == "8x8" else 1))
    titles = [title for title, _, _ in METRICS.values()]
    header = ["Learner", "Play", *titles, "Decisions a step", "Seconds a run, wall / CPU"]
    for row in [header, ["---"] * len(header), *study.rows(options.learners)]:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
