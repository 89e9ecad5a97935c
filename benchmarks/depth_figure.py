"""Draws a looped actor's solve rate against its cap, and its depth against difficulty, for docs/benchmarks.md.

    python -m benchmarks.depth_figure FIGURE.png TRAINED_RUN RESCORED_RUN...

Each of the further runs scores the first one's controller with another `+controller.options.cap`.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

_STEPS_PER_BIN, _FEWEST_IN_A_BIN = 5, 10


def _read(run: Path, name: str) -> str:
    (path,) = run.glob(f"*/final/{name}")
    return path.read_text()


def _against_cap(axes: Any, runs: list[Path]) -> None:
    trained = json.loads(_read(runs[0], "controller/settings.json"))["trunk"]["halting"]["cap"]
    points = []
    for run in runs:
        options = json.loads((run / "run.json").read_text())["config"]["controller"]["options"]
        summary = json.loads(_read(run, "summary.json"))
        points.append((options.get("cap", trained), *(100 * x for x in (summary["score"], *summary["score_interval"]))))
    caps, rates, low, high = np.array(sorted(points)).T
    axes.errorbar(caps, rates, [rates - low, high - rates], marker="o", markersize=4, capsize=3)
    axes.axvline(trained, color="grey", linestyle=":", label="the cap in training")
    axes.set(xscale="log", xlabel="Cap on calls of the core", ylabel="Solved (%)", ylim=(0, 100))
    axes.set_xticks(caps, [f"{cap:.0f}" for cap in caps])
    axes.minorticks_off()
    axes.legend(frameon=False, loc="lower left")


def _against_difficulty(axes: Any, run: Path) -> None:
    depths = defaultdict(list)
    for row in map(json.loads, _read(run, "episodes.jsonl").splitlines()):
        if row["optimal_steps"]:
            depths[round(row["optimal_steps"] / _STEPS_PER_BIN) * _STEPS_PER_BIN].append(row["notes"][0][1]["depth"])
    bins = sorted(steps for steps, found in depths.items() if len(found) >= _FEWEST_IN_A_BIN)
    margins = [1.96 * np.std(depths[steps], ddof=1) / len(depths[steps]) ** 0.5 for steps in bins]
    axes.errorbar(bins, [np.mean(depths[steps]) for steps in bins], margins, marker="o", markersize=4, capsize=3)
    axes.set(xlabel="Steps of the shortest solution", ylabel="Depth of the first decision", ylim=(0, None))


def main() -> None:
    output, *runs = map(Path, sys.argv[1:])
    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    _against_cap(left, runs)
    _against_difficulty(right, runs[0])
    figure.savefig(output, dpi=110)


if __name__ == "__main__":
    main()
