"""GCIQL's three losses (Park et al., 2025, after Kostrikov et al., 2022). Each trains its own network alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from agents.looped_actor.gciql.actor import Actor
from agents.looped_actor.gciql.replay import Batch
from agents.looped_actor.gciql.settings import GciqlSettings

_CRITICS = 2


class Estimator(nn.Module):
    """An MLP that gives one number."""

    hidden: Sequence[int]

    @nn.compact
    def __call__(self, *inputs: Any) -> Any:
        features, glorot = jnp.concatenate(inputs, -1), nn.initializers.glorot_uniform()
        for size in self.hidden:
            features = nn.LayerNorm()(nn.gelu(nn.Dense(size, kernel_init=glorot)(features)))
        return nn.Dense(1, kernel_init=glorot)(features)[..., 0]


@dataclass(frozen=True)
class Objective:
    settings: GciqlSettings
    actor: Actor

    def init(self, key: Any) -> Any:
        keys, estimator = jax.random.split(key, 2 + _CRITICS), Estimator(tuple(self.settings.hidden))
        state, action = jnp.zeros(self.actor.observation_size), jnp.zeros(self.actor.action_size)
        return {
            "actor": self.actor.init(keys[0]),
            "value": estimator.init(keys[1], state, state),
            "critics": [estimator.init(key, state, state, action) for key in keys[2:]],
        }

    def value(self, weights: Any, *inputs: Any) -> Any:
        return Estimator(tuple(self.settings.hidden)).apply(weights, *inputs)

    def critics(self, weights: Any, states: Any, goals: Any, actions: Any) -> Any:
        return jnp.stack([self.value(one, states, goals, actions) for one in weights])

    def loss(
        self, params: Any, targets: Any, batch: Batch, across_devices: Callable[[Any], Any]
    ) -> tuple[Any, dict[str, Any]]:
        """The sum, and values for the curves. `across_devices` averages a number over the parts of a shared batch."""
        settings, fixed = self.settings, jax.lax.stop_gradient(params)
        played = batch.states, batch.value_goals, batch.actions

        values = self.value(params["value"], batch.states, batch.value_goals)
        gaps = self.critics(targets, *played).min(0) - values
        value_loss = jnp.mean(jnp.where(gaps >= 0, settings.expectile, 1 - settings.expectile) * gaps**2)

        later = self.value(fixed["value"], batch.next_states, batch.value_goals)
        returns = jnp.where(batch.reached, 0, -1 + settings.discount * later)
        critic_loss = jnp.mean(jnp.sum((self.critics(params["critics"], *played) - returns) ** 2, 0))

        means, depths = self.actor(params["actor"], batch.states, batch.actor_goals)
        worth = self.critics(fixed["critics"], batch.states, batch.actor_goals, jnp.clip(means, -1, 1)).min(0)
        scale = across_devices(jax.lax.stop_gradient(jnp.abs(worth).mean())) + 1e-6
        cloning = jnp.mean(0.5 * jnp.sum((means - batch.actions) ** 2, -1))
        actor_loss = -worth.mean() / scale + settings.alpha * cloning

        return value_loss + critic_loss + actor_loss, {
            "loss/value": value_loss,
            "loss/critic": critic_loss,
            "loss/actor": actor_loss,
            "cloning_error": cloning,
            "value": values.mean(),
            "depth": depths.mean(),
        }
