"""The exported controller."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from safetensors.numpy import load_file

from .networks import Shape
from .options import checked
from .plans import END, Policy
from .repeats import RepeatPolicy, SkipPolicy
from .sequences import SequencePolicy

FORMAT = 1
POLICIES: dict[str, type[Policy]] = {"repeat": RepeatPolicy, "skip": SkipPolicy, "sequence": SequencePolicy}

_ROWS = 64
_OFFSETS = ((-1, 0), (1, 0), (0, -1), (0, 1))
Cell = tuple[int, int]


def until_revisit(moves: list[int], at: Cell, walls: Any, visited: set[Cell]) -> list[int]:
    """The moves before the first that would enter a visited cell, and at least one. They are added to `visited`."""
    visited.add(at)
    for number, move in enumerate(moves):
        ahead = at[0] + _OFFSETS[move][0], at[1] + _OFFSETS[move][1]
        if not (0 <= ahead[0] < len(walls) and 0 <= ahead[1] < len(walls[0])) or walls[ahead]:
            continue
        if ahead in visited:
            return moves[: max(1, number)]
        visited.add(at := ahead)
    return moves


class Player:
    def __init__(self, folder: Path, planes: Callable[[Any], Any]) -> None:
        # Several controllers play at once, each with a cap on its threads.
        os.environ.setdefault("PJRT_NPROC", "1")
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        saved = json.loads((folder / "settings.json").read_text())
        if saved["format"] > FORMAT:
            raise ValueError(f"settings.json has format {saved['format']}, and this code reads up to {FORMAT}.")
        self._shape, self._frame_shape = Shape(**saved["policy"].pop("shape")), tuple(saved["frame_shape"])
        self._options = checked(saved["options"], json.loads(os.environ.get("PLAYFIELD_OPTIONS") or "{}"))
        self._params = jax.device_put(unflatten_dict(load_file(folder / "weights.safetensors"), sep="/"))
        self._visited: defaultdict[int, set[Cell]] = defaultdict(set)
        policy = POLICIES[saved["kind"]](self._shape, **saved["policy"])

        def decide(params: Any, frames: Any, seed: Any) -> tuple[Any, Any]:
            marks = jax.vmap(planes)(frames)
            seen, key = jax.vmap(self._shape.see)(frames, marks), jax.random.key(seed)
            return policy.play(params, seen, key, self._options["greedy"], self._options["epsilon"]).moves, marks

        frames = np.zeros((_ROWS, *self._frame_shape), np.int32)
        self._decide = jax.jit(decide).lower(self._params, frames, np.int32(0)).compile()

    def act_batch(self, observations: Sequence[Any]) -> list[dict[str, Any]]:
        checked(self._options, {}, observations[0].info.get("view"))
        firsts = range(0, len(observations), _ROWS)
        return [answer for first in firsts for answer in self._answers(observations[first : first + _ROWS])]

    def _answers(self, observations: Sequence[Any]) -> list[dict[str, Any]]:
        frames = np.array([obs.frame for obs in observations], np.int32)
        if frames.shape[1:] != self._frame_shape:
            raise ValueError(
                f"this controller was trained on frames of the shape {self._frame_shape}, and got {frames.shape[1:]}. "
                "Score it with the problem.tasks and problem.view of its run."
            )
        frames = np.resize(frames, (_ROWS, *self._frame_shape))
        plans, planes = jax.device_get(self._decide(self._params, frames, np.int32(np.random.randint(1 << 31))))
        return [self._answer(*each) for each in zip(observations, plans.tolist(), planes, strict=False)]

    def _answer(self, obs: Any, slots: list[int], planes: Any) -> dict[str, Any]:
        moves, shape = [move for move in slots if move != END], self._shape
        if self._options["stop_at_revisit"]:
            at = divmod(int(planes[..., shape.agent_plane].argmax()), shape.columns)
            walls = np.zeros(planes.shape[:2]) if shape.wall_plane is None else planes[..., shape.wall_plane]
            moves = until_revisit(moves, at, walls, self._visited[obs.episode])
        # The record has only the moves that were played.
        return {"plan": moves, "notes": {"plan": moves}} if len(moves) > 1 else {"plan": moves}
