"""The exported controllers, which play a trained network in the sandbox.

Each calls its network on blocks of one size, padded if need be. That takes one compilation, and it is made while the
controller loads, so that it does not count against an episode's time.
"""

import json
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from jax import Array
from numpy.typing import NDArray
from safetensors.flax import load_file

from .cells import CellNetwork
from .core import Params
from .goals import Actor, GoalActor, Hierarchy, MlpActor
from .networks import LOOPED, MASKED_LOGIT, GridActorCritic, Trunk, mask_no_ops, one_hot_planes
from .options import HALTING_OPTIONS, check_options
from .search import levin_tree_search

FORMAT = 1
SETTINGS_FILE, WEIGHTS_FILE = "settings.json", "weights.safetensors"

_GRID_CPU_BLOCK, _GRID_GPU_BLOCK, _GOAL_BLOCK = 8, 64, 16
_POSITIONS_KEPT = 20_000

Decisions = tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.int32]]
"""The masked logits [B, A], the action mask [B, A] and the depths [B] of a block."""


class GridController:
    """Plays a `GridActorCritic`. `planes` is the problem's module that encodes a frame, if it has one."""

    def __init__(self, folder: Path, planes: ModuleType | None) -> None:
        _limit_jax_resources()
        saved = _read_settings(folder)
        self._options, self._planes = _read_options(saved["options"]), planes
        if self._options["search"] and not hasattr(planes, "successors"):
            raise ValueError("a search needs the problem's `successors`. Leave controller.options.search out.")
        self._frame_shape, self._n_actions = tuple(saved["frame_shape"]), saved["grid"]["n_actions"]
        encode = planes and (planes.directed_planes if saved["grid"].get("cell_directions") else planes.planes)
        self._encode = jax.vmap(encode or partial(one_hot_planes, codes=saved["codes"]))
        self._block_size = _GRID_CPU_BLOCK if jax.default_backend() == "cpu" else _GRID_GPU_BLOCK
        self._predict = self._make_predictor(
            _make_trunk(saved["trunk"], self._options), saved["grid"], load_weights(folder / WEIGHTS_FILE)
        )
        # How often each action was taken, by episode and frame.
        self._action_counts: dict[tuple[int, bytes], NDArray[np.int32]] = defaultdict(
            lambda: np.zeros(self._n_actions, np.int32)
        )
        # For each episode, the actions of the search's solution that are still to be played.
        self._plans: dict[int, deque[int]] = {}
        self._evaluate([np.zeros(self._frame_shape, np.int32)])

    def act_batch(self, observations: Sequence[Any]) -> list[dict[str, Any]]:
        firsts = range(0, len(observations), self._block_size)
        return [answer for i in firsts for answer in self._act_block(observations[i : i + self._block_size])]

    def _act_block(self, block: Sequence[Any]) -> Iterator[dict[str, Any]]:
        frames = [self._pad(np.asarray(obs["frame"], np.int32)) for obs in block]
        available = [obs["available_actions"] for obs in block] if self._options["mask"] else ()
        for obs, frame, logits, action_mask, depth in zip(
            block, frames, *self._evaluate(frames, available), strict=False
        ):
            episode, notes = obs["episode"], {"depth": int(depth)}
            if self._options["search"] and episode not in self._plans:
                notes["nodes"] = self._search(episode, frame)
            plan = self._plans.get(episode)
            action = plan.popleft() if plan else self._select_action(episode, frame, action_mask, logits)
            yield {"action": action, "notes": notes}

    def _search(self, episode: int, frame: NDArray[np.int32]) -> int:
        """Plan an episode, and return the number of nodes that it took. Without a plan, the policy plays."""
        assert self._planes
        plan, n_nodes = levin_tree_search(
            frame, lambda one: self._evaluate([one])[0][0], self._planes.successors, self._options["search"]
        )
        self._plans[episode] = deque(plan or ())
        return n_nodes

    def _evaluate(self, frames: Sequence[NDArray[np.int32]], available: Sequence[list[int]] = ()) -> Decisions:
        """Fill a block with these frames and their available actions, and run the network on it."""
        block = np.zeros((self._block_size, *self._frame_shape), np.int32)
        block[: len(frames)] = frames
        action_mask = np.ones((self._block_size, self._n_actions), bool)
        for row, actions in enumerate(available):
            action_mask[row] = False
            action_mask[row, actions] = True
        return self._predict(block, action_mask, np.arange(self._block_size) < len(frames))

    def _make_predictor(self, trunk: Trunk, fields: dict[str, Any], weights: Params) -> Callable[..., Decisions]:
        """Return the function from a block's frames, action mask and row mask to its decisions."""
        network = GridActorCritic(trunk, **fields)

        @jax.jit
        def predict(weights: Params, frames: Array, action_mask: Array, row_mask: Array) -> tuple[Array, Array, Array]:
            action_mask = self._mask_no_ops(action_mask, frames)
            obs = (self._encode(frames) - weights["inputs"]["mean"]) / weights["inputs"]["std"]
            logits, _, depth = network(weights["network"], obs, action_mask, row_mask)
            return logits, action_mask, depth

        return lambda *block: jax.device_get(predict(weights, *block))

    def _mask_no_ops(self, action_mask: Array, frames: Array) -> Array:
        if not self._options["mask"]:
            return action_mask
        return jax.vmap(partial(mask_no_ops, planes=self._planes))(action_mask, frames)

    def _pad(self, frame: NDArray[Any]) -> NDArray[Any]:
        """Pad a smaller frame with zeros, below and to the right, as in training."""
        if frame.shape == self._frame_shape:
            return frame
        if frame.ndim != len(self._frame_shape) or np.greater(frame.shape, self._frame_shape).any():
            raise ValueError(f"this network was trained on frames of {self._frame_shape}, and got {frame.shape}.")
        return np.pad(frame, [(0, spare) for spare in np.subtract(self._frame_shape, frame.shape)])

    def _select_action(
        self, episode: int, frame: NDArray[np.int32], action_mask: NDArray[np.bool_], logits: NDArray[np.float32]
    ) -> int:
        scores = logits if self._options["greedy"] else logits + np.random.gumbel(size=logits.shape)
        if not self._options["avoid_cycles"]:
            return int(scores.argmax())
        counts = self._action_counts[episode, frame.tobytes()]
        is_least_tried = action_mask & (counts == counts[action_mask].min())
        action = int(np.where(is_least_tried, scores, -np.inf).argmax())
        counts[action] += 1
        return action


class CellController(GridController):
    """Plays a `CellNetwork`. It keeps the answers for each position, so a step that moves only the agent is free."""

    def _make_predictor(self, trunk: Trunk, fields: dict[str, Any], weights: Params) -> Callable[..., Decisions]:
        network = CellNetwork(trunk, **fields)
        all_places = partial(jax.jit(network.all_places), weights["network"])
        known: dict[bytes, tuple[NDArray[np.float32], int]] = {}

        @jax.jit
        def prepare(frames: Array, action_mask: Array) -> tuple[Array, Array, Array]:
            obs = self._encode(frames)
            return network.without_agent(obs), network.place(obs), self._mask_no_ops(action_mask, frames)

        def predict(frames: NDArray[Any], action_mask: NDArray[np.bool_], row_mask: NDArray[np.bool_]) -> Decisions:
            obs, places, action_mask = map(np.asarray, prepare(frames, action_mask))
            keys = [position.tobytes() for position in obs[row_mask]]
            if len(known) > _POSITIONS_KEPT:
                known.clear()
            if new_rows := [row for row, key in enumerate(keys) if key not in known]:
                outputs, depth = all_places(obs, np.isin(np.arange(len(obs)), new_rows))
                new_logits, new_depths = np.asarray(outputs.logits), np.asarray(depth).tolist()
                known.update({keys[row]: (new_logits[row].copy(), new_depths[row]) for row in new_rows})
            logits = [known[key][0][place] for key, place in zip(keys, places, strict=False)]
            masked = np.where(action_mask[row_mask], logits, MASKED_LOGIT)
            return masked, action_mask, np.array([known[key][1] for key in keys])

        return predict


class GoalController:
    """Plays a policy of `goals.py`, which acts on the state and the goal. Several actions at once make a plan."""

    def __init__(self, folder: Path) -> None:
        _limit_jax_resources()
        saved, weights = _read_settings(folder), load_weights(folder / WEIGHTS_FILE)
        options, fields = _read_options({"greedy": saved["greedy"]}), saved["actor"]
        self._action_size, self._noise = saved["action_size"], 0.0 if options["greedy"] else saved["noise"]
        levels = {name: _make_actor(fields[name], options) for name in ("high", "low") if name in fields}
        policy = Hierarchy(**fields | levels) if levels else _make_actor(fields, options)
        loops = any(isinstance(actor, GoalActor) for actor in (policy, *levels.values()))
        if not loops and (unused := options.keys() & set(HALTING_OPTIONS)):
            raise ValueError(f"an MLP does not halt. Leave controller.options.{min(unused)} out.")

        def predict(weights: Params, obs_and_goal: Array, row_mask: Array) -> tuple[Array, Array]:
            inputs = weights["inputs"]
            normalised = (obs_and_goal - inputs["mean"]) / inputs["std"]
            return policy(weights["actor"], normalised[:, 0], normalised[:, 1] * inputs["goal_mask"], row_mask)

        self._predict = partial(jax.jit(predict), weights)
        self._act_block([[[0.0] * len(weights["inputs"]["mean"])] * 2])

    def act_batch(self, observations: Sequence[Any]) -> list[dict[str, Any]]:
        pairs = [[obs.frame, obs.info["goal"]] for obs in observations]
        firsts = range(0, len(pairs), _GOAL_BLOCK)
        return [answer for i in firsts for answer in self._act_block(pairs[i : i + _GOAL_BLOCK])]

    def _act_block(self, pairs: list[list[list[float]]]) -> list[dict[str, Any]]:
        count = len(pairs)
        padded = np.pad(np.array(pairs, np.float32), ((0, _GOAL_BLOCK - count), (0, 0), (0, 0)))
        means, depths = (np.asarray(x)[:count] for x in self._predict(padded, np.arange(_GOAL_BLOCK) < count))
        plans = np.random.normal(means, self._noise).clip(-1, 1).reshape(count, -1, self._action_size)
        return [
            {"plan": plan, "notes": {"depth": depth}}
            for plan, depth in zip(plans.tolist(), depths.tolist(), strict=True)
        ]


def load_weights(path: Path) -> Params:
    weights: Params = unflatten_dict(load_file(path), sep="/")
    return weights


def _read_settings(folder: Path) -> dict[str, Any]:
    saved: dict[str, Any] = json.loads((folder / SETTINGS_FILE).read_text())
    if saved["format"] != FORMAT:
        raise ValueError(f"{SETTINGS_FILE} has the format {saved['format']}, and this model reads {FORMAT}.")
    return saved


def _read_options(defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults, updated with the run's `controller.options`."""
    options: dict[str, Any] = json.loads(os.environ.get("PLAYFIELD_OPTIONS") or "{}")
    check_options(options, defaults)
    return defaults | options


def _make_trunk(saved: dict[str, Any], options: dict[str, Any]) -> Trunk:
    """Rebuild the trunk, with its halting rule changed as the options say."""
    trunk = Trunk.from_dict(saved)
    changes = {name: options[name] for name in HALTING_OPTIONS if name in options}
    if changes and trunk.arm != LOOPED:
        raise ValueError(f"the arm {trunk.arm} does not halt. Leave controller.options.{min(changes)} out.")
    return replace(trunk, halting=replace(trunk.halting, **changes))


def _make_actor(saved: dict[str, Any], options: dict[str, Any]) -> Actor:
    if "trunk" not in saved:
        return MlpActor(**saved)
    return replace(GoalActor(**saved), trunk=_make_trunk(saved["trunk"], options))


def _limit_jax_resources() -> None:
    """Make JAX share the machine with other controllers. This must come before its first computation."""
    os.environ.setdefault("PJRT_NPROC", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
