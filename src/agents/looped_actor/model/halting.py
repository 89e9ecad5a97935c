"""When an example has thought enough."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

FEWEST_CALLS = 2
"""The test compares two policies, and the first latent has none."""


@dataclass(frozen=True)
class Halting:
    cap: int = 16
    threshold: float = 1e-3
    """The policy has settled when its KL divergence from the last is below this. With 0, nothing halts."""
    value_threshold: float | None = None
    """If set, the value must also have moved by less than this."""
    latent_threshold: float | None = None
    """If set, the latent must also have moved by less than this share of its length."""


class Readout(NamedTuple):
    """How the halting test reads a latent."""

    decode: Callable[[Any, Any, Any], tuple[Any, Any]]
    """Takes `params`, some examples' latents and their `context`. Gives their policies, and values or None."""
    divergence: Callable[[Any, Any], Any]
    """Takes new and old policies: `categorical_kl` or `gaussian_kl`."""
    params: Any
    context: Any = None
    """A pytree with a row for each example, such as a mask of actions."""
    wanted: Any = None
    """Which rows are examples, if some are only padding. The loop leaves the others at depth 0."""


def categorical_kl(logits: Any, earlier: Any) -> Any:
    new, old = jax.nn.log_softmax(logits), jax.nn.log_softmax(earlier)
    return jnp.sum(jnp.exp(new) * (new - old), axis=-1)


def gaussian_kl(mean: Any, earlier: Any) -> Any:
    """For a standard deviation of one."""
    return 0.5 * jnp.sum((mean - earlier) ** 2, axis=-1)


class Progress(NamedTuple):
    """Where some examples stand. Each part has a row for each."""

    latent: Any
    decoded: Any
    depth: Any
    """The calls that made `latent`."""
    live: Any


def rows_where(chosen: Any, these: Any, others: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), a, b), these, others)


def begin(latent: Any, readout: Readout) -> Progress:
    shapes = jax.eval_shape(readout.decode, readout.params, latent, readout.context)
    decoded = jax.tree.map(lambda part: jnp.zeros(part.shape, part.dtype), shapes)
    live = jnp.ones(len(latent), bool) if readout.wanted is None else readout.wanted
    return Progress(latent, decoded, jnp.zeros(len(latent), jnp.int32), live)


def advance(halting: Halting, readout: Readout, before: Progress, latent: Any) -> Progress:
    """Take the core's output for the examples that are live, and test them. This is the rule's only statement."""
    params, new, old = jax.lax.stop_gradient((readout.params, latent, before.latent))
    policy, value = decoded = readout.decode(params, new, readout.context)
    # Rounding can make a divergence negative, which would pass a threshold of 0.
    settled = jnp.maximum(readout.divergence(policy, before.decoded[0]), 0) < halting.threshold
    if halting.value_threshold is not None and value is not None:
        settled &= jnp.abs(value - before.decoded[1]) < halting.value_threshold
    if halting.latent_threshold is not None:
        settled &= jnp.sum((new - old) ** 2, (1, 2)) < halting.latent_threshold**2 * jnp.sum(new**2, (1, 2))
    depth = before.depth + 1
    live = ~(settled & (depth >= FEWEST_CALLS)) & (depth < halting.cap)
    taken = before.live & jnp.isfinite(new).all((1, 2))
    after: Progress = rows_where(taken, Progress(latent, decoded, depth, live), before)
    return after._replace(live=taken & live)
