"""Training episodes on the device: the step limit, shaping, and a new start when one ends."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from agents.looped_actor.ppo.settings import PpoSettings
from harness import BatchedRules


class Episode(NamedTuple):
    """One episode or, along a leading axis, many. A pool of starts is episodes that have not begun."""

    state: Any
    steps_left: Any
    earned: Any
    """The problem's own rewards so far, without shaping."""


class Outcome(NamedTuple):
    reward: Any
    """With shaping."""
    over: Any
    """By the rules."""
    cut: Any
    """By the step limit."""
    solved: Any
    earned: Any


def drawn(pool: Episode, key: Any) -> Episode:
    row = jax.random.randint(key, (), 0, len(pool.earned))
    episode: Episode = jax.tree.map(lambda part: part[row], pool)
    return episode


@dataclass(frozen=True)
class Episodes:
    rules: BatchedRules
    settings: PpoSettings

    def step(self, pool: Episode, episode: Episode, action: Any, key: Any) -> tuple[Episode, Any, Outcome]:
        """The episode to go on with, the state that the step led to, and its outcome."""
        noise, drawing = jax.random.split(key)
        state, reward, over, solved = self.rules.step(episode.state, action, noise)
        over, reward = jnp.asarray(over, bool), jnp.asarray(reward, jnp.float32)
        after = Episode(state, episode.steps_left - 1, episode.earned + reward)
        cut = ~over & (after.steps_left <= 0)
        following = jax.tree.map(
            lambda new, old: jnp.where(over | cut, new, old).astype(new.dtype), drawn(pool, drawing), after
        )
        shaped = reward + self._shaping(episode.state, state, over)
        return following, state, Outcome(shaped, over, cut, jnp.asarray(solved, bool), after.earned)

    def allowed(self, state: Any) -> Any:
        return self.rules.legal(state) if self.settings.mask else jnp.ones(self.rules.n_actions, bool)

    def _shaping(self, before: Any, after: Any, over: Any) -> Any:
        potential = self.rules.potential
        if self.settings.shaping == "none":
            return 0.0
        if self.settings.shaping == "undiscounted":
            return potential(after) - potential(before)
        # This form, with no potential after the end, leaves the best policy as it is (Ng et al., 1999).
        return jnp.where(over, 0.0, self.settings.discount * potential(after)) - potential(before)
