"""Plays a trained `GridNetwork`."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .grid import GridNetwork, code_planes
from .playing import load_weights, read_options, share_the_machine, with_options
from .trunk import Trunk

FORMAT = 1
_CPU_BLOCK, _GPU_BLOCK = 8, 64


class GridPlayer:
    def __init__(self, folder: Path, planes: Callable[[Any], Any] | None) -> None:
        share_the_machine()
        saved = json.loads((folder / "settings.json").read_text())
        if saved["format"] != FORMAT:
            raise ValueError(f"settings.json has the format {saved['format']}, and this model reads {FORMAT}.")
        self._options = read_options(saved["options"])
        self._frame_shape, self._n_actions = tuple(saved["frame_shape"]), saved["grid"]["n_actions"]
        network = GridNetwork(with_options(Trunk.of(saved["trunk"]), self._options), **saved["grid"])
        encode = jax.vmap(planes or partial(code_planes, codes=saved["codes"]))

        def decide(weights: Any, frames: Any, allowed: Any, wanted: Any) -> Any:
            inputs = (encode(frames) - weights["inputs"]["mean"]) / weights["inputs"]["std"]
            return network(weights["network"], inputs, allowed, wanted)

        self._decide = partial(jax.jit(decide), load_weights(folder / "weights.safetensors"))
        # Blocks of one size need one compilation, which is made now, while time is the loader's.
        self._block = _CPU_BLOCK if jax.default_backend() == "cpu" else _GPU_BLOCK
        self._think([])
        self._tried: dict[tuple[int, bytes], Any] = defaultdict(lambda: np.zeros(self._n_actions, np.int32))

    def act_batch(self, observations: Sequence[Any]) -> list[dict[str, Any]]:
        blocks = (observations[first : first + self._block] for first in range(0, len(observations), self._block))
        return [
            {"action": self._choose(*row), "notes": {"depth": int(depth)}}
            for block in blocks
            for *row, depth in zip(block, *self._think(block), strict=False)
        ]

    def _think(self, block: Sequence[Any]) -> tuple[Any, Any, Any, Any]:
        frames = np.zeros((self._block, *self._frame_shape), np.int32)
        allowed = np.ones((self._block, self._n_actions), bool)
        for row, obs in enumerate(block):
            frames[row] = self._fitted(np.asarray(obs["frame"]))
            if self._options["mask"]:
                allowed[row] = False
                allowed[row, obs["available_actions"]] = True
        logits, _, depth = self._decide(frames, allowed, np.arange(self._block) < len(block))
        return frames, allowed, np.asarray(logits), np.asarray(depth)

    def _fitted(self, frame: Any) -> Any:
        """A smaller frame is padded with zeros, below and to the right, as in training."""
        if frame.shape == self._frame_shape:
            return frame
        if frame.ndim != len(self._frame_shape) or np.greater(frame.shape, self._frame_shape).any():
            raise ValueError(f"this network was trained on frames of {self._frame_shape}, and got {frame.shape}.")
        return np.pad(frame, [(0, spare) for spare in np.subtract(self._frame_shape, frame.shape)])

    def _choose(self, obs: Any, frame: Any, allowed: Any, logits: Any) -> int:
        scores = logits if self._options["greedy"] else logits + np.random.gumbel(size=logits.shape)
        if not self._options["avoid_cycles"]:
            return int(scores.argmax())
        tried = self._tried[obs["episode"], frame.tobytes()]
        action = int(np.where(allowed & (tried == tried[allowed].min()), scores, -np.inf).argmax())
        tried[action] += 1
        return action
