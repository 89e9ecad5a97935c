"""PPO's targets and its loss."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from agents.looped_actor.model.grid import Decision
from agents.looped_actor.ppo.episodes import Outcome
from agents.looped_actor.ppo.settings import PpoSettings


class Examples(NamedTuple):
    planes: Any
    allowed: Any
    action: Any
    log_probability: Any
    target: Any
    advantage: Any


def targets(settings: PpoSettings, outcome: Outcome, value: Any, cut_value: Any, last_value: Any) -> tuple[Any, Any]:
    """Lambda-returns, and advantages as Brax has them: a step's reward and the next return, less its value.

    Time is the first axis. `cut_value` is that of the state which a step led to, where the limit cut it off.
    """
    discount, decay = settings.discount, settings.trace_decay

    def back(later: tuple[Any, Any], step: tuple[Outcome, Any, Any]) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        (next_return, next_value), (outcome, value, cut_value) = later, step

        def backed_up(future: Any) -> Any:
            total = outcome.reward + discount * jnp.where(outcome.over, 0.0, jnp.where(outcome.cut, cut_value, future))
            return jnp.where(outcome.cut, value, total) if settings.time_limit == "drop" else total

        target = backed_up(decay * next_return + (1 - decay) * next_value)
        return (target, value), (target, backed_up(next_return) - value)

    _, (target, advantage) = jax.lax.scan(back, (last_value, last_value), (outcome, value, cut_value), reverse=True)
    return target, advantage


def log_probability_of(action: Any, logits: Any) -> Any:
    return jnp.take_along_axis(jax.nn.log_softmax(logits), action[:, None], axis=1)[:, 0]


def loss(settings: PpoSettings, decision: Decision, examples: Examples) -> tuple[Any, dict[str, Any]]:
    log_ratio = log_probability_of(examples.action, decision.logits) - examples.log_probability
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
    policy_loss = -jnp.minimum(ratio * examples.advantage, clipped * examples.advantage).mean()
    value_loss = ((examples.target - decision.value) ** 2).mean()
    log_policy = jax.nn.log_softmax(decision.logits)
    entropy = -(jnp.exp(log_policy) * log_policy).sum(-1).mean()
    total = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
    kl = (ratio - 1 - log_ratio).mean()
    return total, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "kl": kl}
