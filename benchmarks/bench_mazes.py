"""The sequence learners on the empty 8 by 8 maze, with one seed."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Figure, spared
from benchmarks.scores import Played, at_random, beside, played

LEARNERS = {"dqn": "DQN", "dar": "DAR", "temporl": "TempoRL", "gps": "GPS"}
PRESET, MOST_DECISIONS = "experiment=mazes_8x8", 0.6
TINY = ("agent.steps=2000", "agent.steps_per_call=2000", "agent.train_starts=50", "agent.valid_starts=10")


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    chance = at_random(folder, "mazes", PRESET)
    for agent in LEARNERS:
        yield from spared(LEARNERS[agent], _learner(folder, agent, chance))


def _learner(folder: Path, agent: str, chance: Played) -> Iterator[Figure]:
    tiny = [*TINY, "agent.vae.batches=20"] if agent == "gps" else TINY
    ours = played(folder, agent, "run", PRESET, f"agent={agent}", quick=tiny)
    decisions = ours.final["decisions"] / ours.final["steps"]
    target, met = "95% within 10 min", ours.rate >= 0.95 and ours.seconds <= 600
    if agent == "gps":
        target, met = f"{target}, at most {MOST_DECISIONS} decisions a step", met and decisions <= MOST_DECISIONS
    yield beside(LEARNERS[agent], ours, "Random play", chance, target, met, f"; {decisions:.2f} decisions a step")
