"""Boxoban's JAX form beside Jumanji's Sokoban: the same levels, random actions, timing code and JAX, and no resets."""

import json
import subprocess
from argparse import Namespace
from collections.abc import Iterator
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.common import Figure, generated_levels, in_child, peer_python

ROUNDS, LEVELS, BATCH = 3, 64, 1024
JUMANJI = ("jumanji==1.1.2", "dm-tree")
WAYS = {"scanned": "in one scan, rewards only", "stepped": "a call a step, with frames"}


def our_rates(levels: list[list[str]]) -> dict[str, Any]:
    from benchmarks.peer_jumanji import rates
    from problems.boxoban.batched import BatchedSokoban

    rules = BatchedSokoban()

    def step(state: Any, action: Any) -> tuple[Any, Any, Any]:
        state, reward, _, _ = rules.step(state, action, None)
        return state, reward, rules.frame(state)

    return rates(rules.stack(levels), step, [0, 1, 2, 3])


def peer_rates(python: Path, levels: list[list[str]]) -> dict[str, Any]:
    command = [python, Path(__file__).with_name("peer_jumanji.py")]
    printed = subprocess.run(command, input=json.dumps(levels).encode(), capture_output=True, check=True).stdout
    figures: dict[str, Any] = json.loads(printed)
    return figures


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    if not find_spec("jax"):
        yield Figure("Boxoban", "not measured: run `make install-jax`")
        return
    levels = generated_levels(LEVELS) * (BATCH // LEVELS)
    python, ours, theirs = peer_python("jumanji", *JUMANJI, f"jax=={version('jax')}"), [], []
    for _ in range(ROUNDS):
        ours.append(in_child(our_rates, levels))
        if python:
            theirs.append(peer_rates(python, levels))
    if theirs:
        same = sum(a == b for a, b in zip(ours[0]["returns"], theirs[0]["returns"], strict=True))
        yield Figure("games with the same return as in Jumanji", f"{same:,} of {BATCH:,}", "all", same == BATCH)
    else:
        yield Figure("Jumanji", "not measured: no install")
    for way, what in WAYS.items():
        rate = median(figures[way] for figures in ours)
        if theirs:
            peer = median(figures[way] for figures in theirs)
            yield Figure(f"Jumanji, {what}", f"{peer / 1e6:.1f} M steps/s")
            value = f"{rate / 1e6:.1f} M steps/s: {rate / peer:.1f} times Jumanji"
            yield Figure(f"Boxoban, {what}", value, "at least 1", rate >= peer)
        else:
            yield Figure(f"Boxoban, {what}", f"{rate / 1e6:.1f} M steps/s")
