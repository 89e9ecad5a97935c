"""What the network is shown: a frame's planes, each entry standardised by its own running statistics."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from agents.looped_actor.model.grid import as_cells, code_planes
from harness import BatchedRules, InputError

_SURVEY_STARTS, _SURVEY_STEPS = 512, 64
_MOST_CODES = 256


class Moments(NamedTuple):
    seen: Any
    mean: Any
    variance: Any

    @classmethod
    def unit(cls, shape: tuple[int, ...]) -> "Moments":
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def including(self, planes: Any, axis: str | None = None) -> "Moments":
        """With a batch more, which may be spread over the devices of an axis."""
        across: Any = partial(jax.lax.pmean, axis_name=axis) if axis else lambda value: value
        planes = planes.reshape(-1, *self.mean.shape).astype(jnp.float32)
        mean = across(planes.mean(0))
        variance = across(((planes - mean) ** 2).mean(0))
        more = len(planes) * (jax.lax.axis_size(axis) if axis else 1)
        share, shift = more / (self.seen + more), mean - self.mean
        variance = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        return Moments(self.seen + more, self.mean + share * shift, variance)

    def std(self, floor: float) -> Any:
        return jnp.maximum(jnp.sqrt(self.variance), floor)


def encoder(rules: BatchedRules, states: Any) -> tuple[Callable[[Any], Any], list[tuple[int, int]] | None]:
    """The function from a frame to its planes, and the codes that it looks for if the problem has none of its own."""
    if rules.planes:
        return rules.planes.planes, None
    codes = _codes_in_play(rules, jax.tree.map(lambda part: part[:_SURVEY_STARTS], states))
    if len(codes) > _MOST_CODES:
        raise InputError(
            f"this problem's frames hold {len(codes)} different codes, too many for a plane each. "
            "Give its BatchedRules a `planes` module."
        )
    return partial(code_planes, codes=codes), codes


def _codes_in_play(rules: BatchedRules, states: Any) -> list[tuple[int, int]]:
    """Each channel's codes. Some appear only once play has begun, so the starts are played at random for a while."""

    def step(state: Any, key: Any) -> tuple[Any, Any]:
        choosing, noise = jax.random.split(key)
        action = jax.random.categorical(choosing, jnp.where(rules.legal(state), 0.0, -jnp.inf))
        after, _, over, _ = rules.step(state, action, noise)
        return jax.tree.map(lambda old, new: jnp.where(over, old, new).astype(old.dtype), state, after), state

    def play(state: Any, key: Any) -> Any:
        _, visited = jax.lax.scan(step, state, jax.random.split(key, _SURVEY_STEPS))
        return jax.vmap(lambda state: as_cells(rules.frame(state)))(visited)

    keys = jax.random.split(jax.random.key(0), len(jax.tree.leaves(states)[0]))
    frames = np.asarray(jax.jit(jax.vmap(play))(states, keys))
    return [(channel, int(code)) for channel in range(frames.shape[-1]) for code in np.unique(frames[..., channel])]
