"""The same rules in JAX, which is all that the built-in trainers need."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

import harness
from lights_out import SOLVE_REWARD, STEP_REWARD, Grid


class BatchedLights(harness.BatchedRules):
    """A state is the grid."""

    actions_per_cell = 1

    def __init__(self, side: int) -> None:
        self._side, self.n_actions = side, side**2

    def stack(self, starts: Sequence[Grid]) -> Any:
        return jnp.array(starts, jnp.int8)

    def step(self, state: Any, action: Any, rng: Any) -> tuple[Any, Any, Any, Any]:
        rows, columns = jnp.indices(state.shape)
        grid = state ^ (abs(rows - action // self._side) + abs(columns - action % self._side) <= 1)
        solved = ~grid.any()
        return grid, STEP_REWARD + SOLVE_REWARD * solved, solved, solved

    def frame(self, state: Any) -> Any:
        return state

    def legal(self, state: Any) -> Any:
        return jnp.ones(self.n_actions, bool)
