"""A problem's JAX form as a training environment: observations, a step limit, reward shaping and automatic resets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from harness import BatchedRules, InputError

from .model.core import PyTree
from .model.networks import as_cells, mask_no_ops, one_hot_planes
from .settings import PpoSettings

_SURVEY_STARTS, _SURVEY_STEPS = 512, 64
_MAX_CODES = 256


class EnvState(NamedTuple):
    """An episode under way, or many along a leading axis. The pool of starts holds episodes at their first step."""

    state: PyTree  # The problem's own.
    steps_left: Array
    episode_return: Array  # The sum of the rewards so far, without shaping.


class StepResult(NamedTuple):
    reward: Array  # With shaping.
    terminated: Array  # The rules ended the episode.
    truncated: Array  # The step limit ended it.
    solved: Array
    episode_return: Array


@dataclass(frozen=True)
class Env:
    """One environment. Its methods are meant for `jax.vmap`."""

    rules: BatchedRules
    settings: PpoSettings
    encode: Callable[[Array], Array]
    """It maps a frame to an observation [H, W, C]."""

    def observe(self, state: PyTree) -> Array:
        return self.encode(self.rules.frame(state))

    def action_mask(self, state: PyTree) -> Array:
        if not self.settings.mask:
            return jnp.ones(self.rules.n_actions, bool)
        return mask_no_ops(self.rules.legal(state), self.rules.frame(state), self.rules.planes)

    def step(
        self, pool: EnvState, env_state: EnvState, action: Array, key: Array
    ) -> tuple[EnvState, PyTree, StepResult]:
        """Take a step, and reset to a start from `pool` if the episode ends.

        Return the state to go on from, the problem's state before any reset, and the step's result.
        """
        step_key, reset_key = jax.random.split(key)
        next_state, reward, terminated, solved = self.rules.step(env_state.state, action, step_key)
        terminated, reward = jnp.asarray(terminated, bool), jnp.asarray(reward, jnp.float32)
        stepped = EnvState(next_state, env_state.steps_left - 1, env_state.episode_return + reward)
        truncated = ~terminated & (stepped.steps_left <= 0)
        next_env_state = jax.tree.map(
            lambda new, old: jnp.where(terminated | truncated, new, old).astype(new.dtype),
            reset(pool, reset_key),
            stepped,
        )
        reward += self._shaping(env_state.state, next_state, terminated)
        result = StepResult(reward, terminated, truncated, jnp.asarray(solved, bool), stepped.episode_return)
        return next_env_state, next_state, result

    def _shaping(self, state: PyTree, next_state: PyTree, terminated: Array) -> Array | float:
        potential = self.rules.potential
        if self.settings.shaping == "none":
            return 0.0
        if self.settings.shaping == "undiscounted":
            return potential(next_state) - potential(state)
        # This form, with a potential of 0 after the end, leaves the optimal policy as it is (Ng et al., 1999).
        return jnp.where(terminated, 0.0, self.settings.discount * potential(next_state)) - potential(state)


def reset(pool: EnvState, key: Array) -> EnvState:
    """Return a random start from the pool."""
    index = jax.random.randint(key, (), 0, len(pool.steps_left))
    env_state: EnvState = jax.tree.map(lambda x: x[index], pool)
    return env_state


class RunningMeanStd(NamedTuple):
    """The running mean and variance of each entry of an observation."""

    n: Array
    mean: Array  # [H, W, C]
    var: Array  # [H, W, C]

    @classmethod
    def create(cls, shape: tuple[int, ...]) -> "RunningMeanStd":
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def update(self, obs: Array, axis_name: str | None = None) -> "RunningMeanStd":
        """Return the statistics with a batch added. `axis_name` names the devices that the batch is split over."""

        def mean_over_batch(x: Array) -> Array:
            return jax.lax.pmean(x.mean(0), axis_name) if axis_name else x.mean(0)

        obs = obs.reshape(-1, *self.mean.shape).astype(jnp.float32)
        batch_mean = mean_over_batch(obs)
        batch_var = mean_over_batch((obs - batch_mean) ** 2)
        batch_size = len(obs) * (jax.lax.axis_size(axis_name) if axis_name else 1)
        weight, delta = batch_size / (self.n + batch_size), batch_mean - self.mean
        var = (1 - weight) * self.var + weight * batch_var + weight * (1 - weight) * delta**2
        return RunningMeanStd(self.n + batch_size, self.mean + weight * delta, var)

    def std(self, floor: float) -> Array:
        return jnp.maximum(jnp.sqrt(self.var), floor)


def make_encoder(
    rules: BatchedRules, starts: PyTree, *, is_tied: bool = False
) -> tuple[Callable[[Array], Array], list[tuple[int, int]] | None]:
    """Return the function from a frame to an observation, and the codes that it looks for.

    It is the problem's own `planes` if there is one. Otherwise it is one-hot over the codes that frames hold.
    """
    if rules.planes:
        return rules.planes.directed_planes if is_tied and rules.cell_directions else rules.planes.planes, None
    codes = _codes_in_random_play(rules, jax.tree.map(lambda x: x[:_SURVEY_STARTS], starts))
    if len(codes) > _MAX_CODES:
        raise InputError(
            f"this problem's frames hold {len(codes)} different codes, too many for a plane each. "
            "Give its BatchedRules a `planes` module."
        )
    return partial(one_hot_planes, codes=codes), codes


def _codes_in_random_play(rules: BatchedRules, starts: PyTree) -> list[tuple[int, int]]:
    """Return each pair of a channel and a code that frames hold. Some appear only after play has begun."""

    def step(state: PyTree, key: Array) -> tuple[PyTree, PyTree]:
        action_key, step_key = jax.random.split(key)
        action = jax.random.categorical(action_key, jnp.where(rules.legal(state), 0.0, -jnp.inf))
        next_state, _, terminated, _ = rules.step(state, action, step_key)
        return jax.tree.map(
            lambda old, new: jnp.where(terminated, old, new).astype(old.dtype), state, next_state
        ), state

    def play(start: PyTree, key: Array) -> Array:
        _, states = jax.lax.scan(step, start, jax.random.split(key, _SURVEY_STEPS))
        return jax.vmap(lambda state: as_cells(rules.frame(state)))(states)

    keys = jax.random.split(jax.random.key(0), len(jax.tree.leaves(starts)[0]))
    frames = np.asarray(jax.jit(jax.vmap(play))(starts, keys))
    return [(channel, int(code)) for channel in range(frames.shape[-1]) for code in np.unique(frames[..., channel])]
