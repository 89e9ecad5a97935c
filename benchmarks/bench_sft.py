"""A tiny language model that is trained from scratch on demonstrations, beside random replies."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Figure
from benchmarks.scores import at_random, beside, played

PRESET = "experiment=llm_sokoban_cpu"
TINY = ("agent.sft.updates=2", "agent.validation_boards=4", "agent.generation.max_new_tokens=4")


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    chance, ours = at_random(folder, "sft", PRESET), played(folder, "sft", "run", PRESET, quick=TINY)
    what = f"SFT from scratch, {ours.tasks[0]['agent']['exported_update']:,} updates"
    yield beside(what, ours, "Random play", chance, "90% within 15 min", ours.rate >= 0.9 and ours.seconds <= 900)
