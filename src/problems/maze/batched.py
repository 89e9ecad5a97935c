"""The rules of a maze as JAX functions, for trainers that play many episodes at once."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from harness import BatchedRules, InputError

from . import planes
from .rules import (
    AGENT,
    CODES,
    GOAL,
    GOAL_REWARD,
    MOVES,
    SIDEWAYS,
    WALL,
    MazeSettings,
    Start,
    costs,
    margin_of,
    static_grid,
)


class State(NamedTuple):
    """The state of a maze. Checkpoints store its fields by name, so renaming one needs a migration."""

    kinds: Array
    """This is `static_grid`: the kind of each cell, with a margin of wall."""
    position: Array
    previous: Array
    """This is the last action that was asked for, whatever the noise made of it."""
    steps: Array
    costs: Array


class BatchedMaze(BatchedRules):
    n_actions = len(MOVES)
    planes = planes
    wall_plane, goal_plane, agent_plane = range(3)
    directions = tuple(MOVES.values())

    def __init__(self, settings: MazeSettings, *, is_one_map: bool = False) -> None:
        self.has_fixed_walls = is_one_map and settings.view == "FULL"
        self._settings, self._margin = settings, margin_of(settings)

    def stack(self, starts: Sequence[Start]) -> State:
        sizes = [(len(start["layout"]), len(start["layout"][0])) for start in starts]
        if len(set(sizes)) > 1 and self._settings.view == "FULL":
            raise InputError("the maps differ in size, so their frames make no batch. Set problem.view=LOCAL_VIEW.")
        grids = [static_grid(start, self._margin) for start in starts]
        kinds = np.full((len(starts), *np.max([one.shape for one in grids], axis=0)), WALL, np.uint8)
        for padded, one in zip(kinds, grids, strict=True):
            padded[: one.shape[0], : one.shape[1]] = one
        return State(
            kinds=jnp.asarray(kinds),
            position=jnp.asarray(np.array([start["start"] for start in starts], np.int32) + self._margin),
            previous=jnp.zeros(len(starts), jnp.int32),
            steps=jnp.zeros(len(starts), jnp.int32),
            costs=jnp.asarray(np.array([costs(self._settings, rows * columns) for rows, columns in sizes], np.float32)),
        )

    def step(self, state: State, action: Array, rng: Array) -> tuple[State, Array, Array, Array]:
        action = jnp.asarray(action, jnp.int32)
        executed = self._noisy_action(state, action, rng) if self._settings.is_noisy else action
        target = state.position + jnp.array(list(MOVES.values()), jnp.int32)[executed]
        entered = state.kinds[target[0], target[1]]
        blocked, solved, steps = entered == WALL, entered == GOAL, state.steps + 1
        move_cost, blocked_cost, delay = state.costs
        reward = jnp.where(solved, GOAL_REWARD - delay * steps, -jnp.where(blocked, blocked_cost, move_cost))
        position = jnp.where(blocked, state.position, target)
        return state._replace(position=position, previous=action, steps=steps), reward, solved, solved

    def _noisy_action(self, state: State, action: Array, rng: Array) -> Array:
        settings = self._settings
        sticky_draw, random_draw, slip_draw, choice = jax.random.uniform(rng, (4,))
        executed = action
        # The plain game takes the first kind of noise that applies, so here that one is applied last.
        if settings.slippery:
            sideways = jnp.array(SIDEWAYS)[action, (choice * 2).astype(jnp.int32)]
            executed = jnp.where(slip_draw < settings.slippery_prob, action, sideways)
        executed = jnp.where(random_draw < settings.random_prob, (choice * len(MOVES)).astype(jnp.int32), executed)
        return jnp.where((state.steps > 0) & (sticky_draw < settings.sticky_prob), state.previous, executed)

    def frame(self, state: State) -> Array:
        margin = self._margin
        kinds = state.kinds.at[state.position[0], state.position[1]].set(AGENT)
        if self._settings.view == "FULL":
            seen = kinds[margin:-margin, margin:-margin]
        else:
            seen = jax.lax.dynamic_slice(kinds, state.position - margin, (2 * margin + 1,) * 2)
        return jnp.array(list(CODES.values()), jnp.int32)[seen]

    def legal(self, state: State) -> Array:
        return jnp.ones(self.n_actions, bool)
