"""Plays an exported GCIQL actor. This file runs in the sandbox, where Playfield can't be imported."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..model.playing import load_weights, read_options, share_the_machine, with_options
from ..model.trunk import Trunk
from .actor import Actor

FORMAT = 1
SETTINGS, WEIGHTS = "settings.json", "weights.safetensors"
_ROWS = 16
"""Every call has this many rows, so that one compilation, made while loading, serves all."""


class Controller:
    def __init__(self, folder: Path) -> None:
        share_the_machine()
        stored = json.loads((folder / SETTINGS).read_text())
        options = read_options({"greedy": stored["greedy"]})
        self._is_greedy, self._weights = options["greedy"], load_weights(folder / WEIGHTS)
        actor = Actor(**{**stored["actor"], "trunk": with_options(Trunk.of(stored["actor"]["trunk"]), options)})

        def decide(weights: Any, pairs: Any, wanted: Any) -> Any:
            pairs = (pairs - weights["scale"]["mean"]) / weights["scale"]["deviation"]
            return actor(weights["actor"], pairs[:, 0], pairs[:, 1], wanted)

        self._decide = jax.jit(decide)
        self._answers([[[0.0] * actor.observation_size] * 2])

    def act_batch(self, observations: list[Any]) -> list[dict[str, Any]]:
        pairs = [[obs.frame, obs.info["goal"]] for obs in observations]
        return [answer for at in range(0, len(pairs), _ROWS) for answer in self._answers(pairs[at : at + _ROWS])]

    def _answers(self, pairs: list[Any]) -> list[dict[str, Any]]:
        count = len(pairs)
        padded = np.pad(np.array(pairs, np.float32), ((0, _ROWS - count), (0, 0), (0, 0)))
        means, depths = (
            np.asarray(part)[:count] for part in self._decide(self._weights, padded, np.arange(_ROWS) < count)
        )
        actions = np.clip(means if self._is_greedy else np.random.normal(means), -1, 1)
        return [
            {"action": action, "notes": {"depth": depth}}
            for action, depth in zip(actions.tolist(), depths.tolist(), strict=True)
        ]
