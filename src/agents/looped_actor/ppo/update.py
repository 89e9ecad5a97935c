"""One rollout and its epochs, as one compiled function. Each device plays and learns from its share of the episodes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from agents.looped_actor.model.grid import Decision, GridNetwork
from agents.looped_actor.ppo.episodes import Episode, Episodes, Outcome
from agents.looped_actor.ppo.inputs import Moments
from agents.looped_actor.ppo.objective import Examples, log_probability_of, loss, targets
from agents.looped_actor.ppo.settings import PpoSettings

AXIS = "batch"


class Model(NamedTuple):
    params: Any
    moments: Moments
    optimiser: Any


class Played(NamedTuple):
    """A rollout: time, then episodes."""

    planes: Any
    allowed: Any
    action: Any
    log_probability: Any
    value: Any
    cut_value: Any
    depth: Any
    outcome: Outcome


def _mean(values: Any) -> Any:
    return jax.lax.pmean(jnp.mean(values, dtype=jnp.float32), AXIS)


@dataclass(frozen=True)
class Update:
    settings: PpoSettings
    network: GridNetwork
    episodes: Episodes
    encode: Callable[[Any], Any]

    @property
    def adam(self) -> Any:
        """Without the learning rate, which is given to each update."""
        return optax.chain(optax.clip_by_global_norm(self.settings.max_grad_norm), optax.scale_by_adam())

    def planes(self, states: Any) -> Any:
        return jax.vmap(lambda state: self.encode(self.episodes.rules.frame(state)))(states)

    def __call__(
        self, model: Model, live: Episode, pool: Episode, keys: Any, shuffling: Any, rate: Any
    ) -> tuple[Model, Episode, dict[str, Any]]:
        """`keys` has one for each episode, so what is played does not depend on the number of devices."""
        settings = self.settings
        step = partial(self._step, model, pool, keys)
        live, played = jax.lax.scan(step, live, jnp.arange(settings.rollout))
        last_value = self._look(model, live.state)[2].value
        target, advantage = targets(settings, played.outcome, played.value, played.cut_value, last_value)
        advantage -= _mean(advantage)
        advantage /= jnp.sqrt(_mean(advantage**2)) + 1e-8
        examples = Examples(played.planes, played.allowed, played.action, played.log_probability, target, advantage)

        moments = model.moments.including(played.planes, AXIS)
        if settings.normalise == "before_update":
            model = model._replace(moments=moments)
        order = jax.vmap(partial(self._minibatches, len(keys)))(jax.random.split(shuffling, settings.epochs))
        flat = jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:]), examples)
        model, losses = jax.lax.scan(partial(self._learn, flat, rate), model, order.reshape(-1, order.shape[-1]))
        metrics = {name: _mean(values) for name, values in losses.items()} | {"first_kl": _mean(losses["kl"][0])}
        return model._replace(moments=moments), live, self._summary(played) | metrics

    def _decide(self, model: Model, planes: Any, allowed: Any, wanted: Any = None) -> Decision:
        inputs = (planes - model.moments.mean) / model.moments.std(self.settings.std_floor)
        return self.network(model.params, inputs, allowed, wanted)

    def _look(self, model: Model, states: Any, wanted: Any = None) -> tuple[Any, Any, Decision]:
        planes, allowed = self.planes(states), jax.vmap(self.episodes.allowed)(states)
        return planes, allowed, self._decide(model, planes, allowed, wanted)

    def _step(self, model: Model, pool: Episode, keys: Any, live: Episode, time: Any) -> tuple[Episode, Played]:
        choosing, stepping = jax.vmap(lambda key: jax.random.split(jax.random.fold_in(key, time)), out_axes=1)(keys)
        planes, allowed, (logits, value, depth) = self._look(model, live.state)
        action = jax.vmap(jax.random.categorical)(choosing, logits)
        live, reached, outcome = jax.vmap(partial(self.episodes.step, pool))(live, action, stepping)
        cut_value = value
        if self.settings.time_limit == "bootstrap":
            cut_value = jax.lax.cond(
                outcome.cut.any(), lambda: self._look(model, reached, outcome.cut)[2].value, lambda: value
            )
        return live, Played(
            planes, allowed, action, log_probability_of(action, logits), value, cut_value, depth, outcome
        )

    def _minibatches(self, envs: int, key: Any) -> Any:
        rows = jnp.arange(self.settings.rollout * envs)
        units = rows.reshape(-1, envs) if self.settings.shuffle == "time" else rows
        return jax.random.permutation(key, units).reshape(self.settings.minibatches, -1)

    def _learn(self, examples: Examples, rate: Any, model: Model, rows: Any) -> tuple[Model, dict[str, Any]]:
        batch = jax.tree.map(lambda part: part[rows], examples)

        def objective(params: Any) -> tuple[Any, dict[str, Any]]:
            return loss(self.settings, self._decide(model._replace(params=params), batch.planes, batch.allowed), batch)

        gradients, metrics = jax.grad(objective, has_aux=True)(model.params)
        gradients = jax.lax.pmean(gradients, AXIS)
        direction, optimiser = self.adam.update(gradients, model.optimiser)
        params = jax.tree.map(lambda weights, change: weights - rate * change, model.params, direction)
        # One overflow must not end a long run, so its step is left out, and counted.
        is_finite = jnp.isfinite(optax.tree.norm(gradients))
        model = jax.tree.map(partial(jnp.where, is_finite), Model(params, model.moments, optimiser), model)
        return model, metrics | {"skipped_steps": ~is_finite}

    def _summary(self, played: Played) -> dict[str, Any]:
        """The first two are NaN if no episode ended."""
        outcome = played.outcome
        ended = outcome.over | outcome.cut
        return {
            "solve_rate": _mean(ended & outcome.solved) / _mean(ended),
            "return": _mean(ended * outcome.earned) / _mean(ended),
            "depth": _mean(played.depth),
        }
