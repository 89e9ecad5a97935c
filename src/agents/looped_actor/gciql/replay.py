"""Recorded play on the device, and batches of it with goals chosen in hindsight."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from agents.looped_actor.gciql.settings import GciqlSettings

_LEAST_DEVIATION = 0.05
"""A number that hardly varies in the data must not become huge when it does in play."""


class Replay(NamedTuple):
    observations: Any
    actions: Any
    rows: Any
    """Those that have a next one: all but each episode's last."""
    ends: Any
    """For each of `rows`, its episode's last row."""


class Batch(NamedTuple):
    states: Any
    actions: Any
    next_states: Any
    value_goals: Any
    actor_goals: Any
    reached: Any
    """Whether the value goal is the state's own row."""


def scale_of(observations: NDArray[Any], *, standardise: bool) -> dict[str, NDArray[np.float32]]:
    size = observations.shape[1]
    mean = observations.mean(0, np.float64) if standardise else np.zeros(size)
    deviation = np.maximum(observations.std(0, np.float64), _LEAST_DEVIATION) if standardise else np.ones(size)
    return {"mean": mean.astype(np.float32), "deviation": deviation.astype(np.float32)}


def replay_of(play: Mapping[str, NDArray[Any]], scale: Mapping[str, NDArray[Any]]) -> Replay:
    is_last = play["terminals"].astype(bool)
    rows, lasts = np.flatnonzero(~is_last).astype(np.int32), np.flatnonzero(is_last).astype(np.int32)
    observations = (play["observations"].astype(np.float32) - scale["mean"]) / scale["deviation"]
    return Replay(observations, play["actions"].astype(np.float32), rows, lasts[np.searchsorted(lasts, rows)])


def sample(replay: Replay, key: Any, settings: GciqlSettings) -> Batch:
    keys, shape = jax.random.split(key, 5), (settings.batch_size,)
    chosen = jax.random.randint(keys[0], shape, 0, len(replay.rows))
    rows, ends = replay.rows[chosen], replay.ends[chosen]
    offsets = jnp.clip(jax.random.geometric(keys[1], 1 - settings.discount, shape), 1, ends - rows)
    anywhere = jax.random.randint(keys[2], shape, 0, len(replay.observations))
    kind = jax.random.uniform(keys[3], shape)
    is_current, is_in_episode = kind < settings.goal_current, kind < settings.goal_current + settings.goal_later
    value_goals = jnp.where(is_current, rows, jnp.where(is_in_episode, rows + offsets, anywhere))
    actor_goals = jax.random.randint(keys[4], shape, rows + 1, ends + 1)
    seen = replay.observations
    return Batch(
        seen[rows], replay.actions[rows], seen[rows + 1], seen[value_goals], seen[actor_goals], value_goals == rows
    )
