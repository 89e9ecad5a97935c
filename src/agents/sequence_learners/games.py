"""Many games that each follow a plan. All take one move at a time, so a step costs the same whatever the plans."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from agents.sequence_learners.model.networks import Seen, Shape
from agents.sequence_learners.model.plans import END, Plan
from agents.sequence_learners.replay import Trail
from harness import BatchedRules

T = TypeVar("T")


class Game(NamedTuple):
    state: Any
    seen: Seen
    steps_left: Any
    total_reward: Any


class Step(NamedTuple):
    decided: Any
    over: Any
    """By the rules."""
    done: Any
    """By the rules or the step limit."""
    solved: Any


def where(mask: Any, chosen: T, other: T) -> T:
    """Row by row."""
    picked: T = jax.tree.map(lambda a, b: jnp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), chosen, other)
    return picked


@dataclass(frozen=True)
class Games:
    rules: BatchedRules
    shape: Shape
    planes: ModuleType

    def begin(self, starts: Sequence[Any], limits: Sequence[int]) -> Game:
        states = self.rules.stack(starts)
        limits, rewards = jax.device_put((np.array(limits, np.int32), np.zeros(len(limits), np.float32)))
        return Game(states, jax.jit(self.see)(states), limits, rewards)

    def see(self, states: Any) -> Seen:
        seen: Seen = jax.vmap(lambda frame: self.shape.see(frame, self.planes.planes(frame)))(
            jax.vmap(self.rules.frame)(states)
        )
        return seen

    def no_trails(self, games: Game, plans: Plan) -> Trail:
        """Of games that are yet to decide. Only the plans' shapes count."""
        count, slots = plans.moves.shape
        plans = jax.tree.map(lambda part: jnp.full(part.shape, END, part.dtype), plans)
        seen = jax.tree.map(lambda part: jnp.zeros((count, slots, *part.shape[1:]), part.dtype), games.seen)
        return Trail(plans, jnp.zeros(count, jnp.int32), seen, jnp.zeros((count, slots)))

    def step(self, games: Game, trails: Trail, offered: Plan, key: Any) -> tuple[Game, Trail, Step]:
        """A game takes up the plan on offer if it has played all of its last."""
        decided = trails.played >= trails.plan.length
        plans, played = where(decided, offered, trails.plan), jnp.where(decided, 0, trails.played)
        is_now = jnp.arange(plans.moves.shape[1]) == played[:, None]
        moves = (plans.moves * is_now).sum(1)
        states, rewards, over, solved = jax.vmap(self.rules.step)(games.state, moves, jax.random.split(key, len(moves)))

        def noted(rows: Any, now: Any) -> Any:
            return jnp.where(is_now.reshape(*is_now.shape, *[1] * (now.ndim - 1)), now[:, None], rows)

        trails = Trail(plans, played + 1, jax.tree.map(noted, trails.seen, games.seen), noted(trails.rewards, rewards))
        games = Game(states, self.see(states), games.steps_left - 1, games.total_reward + rewards)
        return games, trails, Step(decided, over, over | (games.steps_left <= 0), solved)
