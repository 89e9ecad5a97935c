"""The looped actor, trained by PPO on Rush Hour, beside random play."""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from benchmarks.common import Figure
from benchmarks.scores import at_random, beside, played

PRESET = "experiment=looped_actor_cpu"
FINAL = "experiments/ppo/latest/generated/final"


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    chance = at_random(folder, "ppo", PRESET)
    ours = played(folder, "ppo", "run", PRESET, quick=["agent.ppo={steps:1024,starts:64}"])
    met = ours.rate >= 0.8 and ours.seconds <= 1800
    yield beside("Greedy, masked play", ours, "Random play", chance, "80% within 30 min", met)
    if ours.final["optimality"] and chance.final["optimality"]:
        own, other = (run.final["optimality"]["ratio"] for run in (ours, chance))
        yield Figure(
            "Steps over the fewest, where solved", f"{own:.2f}", f"Random play: {other:.2f}", f"1/{other / own:.1f}"
        )
    rows = map(json.loads, (folder / FINAL / "episodes.jsonl").read_text().splitlines())
    depth = fmean(note["depth"] for row in rows for _, note in row["notes"])
    cap = json.loads((folder / FINAL / "controller/settings.json").read_text())["trunk"]["halting"]["cap"]
    yield Figure("Mean depth", f"{depth:.1f}", f"The cap: {cap}", f"{depth / cap:.2f}")
