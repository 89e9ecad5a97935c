"""The rules of Rush Hour as JAX functions, for trainers that play many puzzles at once. A state is the frame."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from harness import BatchedRules

from . import planes
from .rules import EMPTY_CODE, RED_CODE, SOLVE_REWARD, STEP_REWARD, WALL_CODE, Puzzle, codes, exit_row


def _shifted(grid: Array, places: int, fill: Array) -> Array:
    """Return the grid of each cell's neighbour that many places to its right."""
    padded = jnp.pad(grid, ((0, 0), (abs(places),) * 2), constant_values=fill)
    return padded[:, abs(places) + places :][:, : grid.shape[1]]


def _can_slide(grid: Array, direction: int) -> Array:
    """Mark the cells of the horizontal pieces that can slide left (-1) or right (1)."""
    behind, next_cell, second, third = (_shifted(grid, direction * places, WALL_CODE) for places in (-1, 1, 2, 3))
    at_the_front = (behind == grid) & (next_cell == EMPTY_CODE)
    further_back = (next_cell == grid) & ((second == EMPTY_CODE) | (second == grid) & (third == EMPTY_CODE))
    return (grid >= RED_CODE) & (at_the_front | further_back)


def _action_mask(grid: Array) -> Array:
    return jnp.stack(
        [_can_slide(grid, direction) | _can_slide(grid.T, direction).T for direction in (-1, 1)], axis=-1
    ).reshape(-1)


class BatchedRushHour(BatchedRules):
    actions_per_cell = 2
    planes = planes
    cell_directions = (0, 1, 0, 1)

    def __init__(self, side: int, shaping: bool) -> None:
        self._side, self._shaping = side, shaping
        self.n_actions = 2 * side * side

    def stack(self, starts: Sequence[Puzzle]) -> Array:
        cells = np.array([codes(start["board"]) for start in starts], np.int8)
        return jnp.asarray(cells.reshape(-1, self._side, self._side))

    def step(self, state: Array, action: Array, rng: Array) -> tuple[Array, Array, Array, Array]:
        cells = state.reshape(-1)
        code = cells[action // 2]
        piece = cells == code
        stride = jnp.where((piece[1:] & piece[:-1]).any(), 1, self._side)
        target = jnp.roll(piece, jnp.where(action % 2 == 1, stride, -stride))
        moved = jnp.where(target, code, jnp.where(piece, EMPTY_CODE, cells)).reshape(state.shape)
        next_state = jnp.where(_action_mask(state)[action], moved, state)
        solved = next_state[exit_row(self._side), -1] == RED_CODE
        reward = STEP_REWARD + SOLVE_REWARD * solved
        if self._shaping:
            reward += self._potential(next_state) - self._potential(state)
        return next_state, reward.astype(jnp.float32), solved, solved

    def potential(self, state: Array) -> Array | float:
        """Return the shaping potential, or 0 if the reward includes it already, so that no step is shaped twice."""
        return 0.0 if self._shaping else self._potential(state)

    def _potential(self, state: Array) -> Array:
        row = state[exit_row(self._side)]
        ahead = jnp.arange(self._side) > jnp.argmax(row == RED_CODE) + 1
        return -(ahead.sum() + (ahead & (row != EMPTY_CODE)).sum())

    def frame(self, state: Array) -> Array:
        return state

    def legal(self, state: Array) -> Array:
        mask = _action_mask(state)
        return mask.at[0].set(mask[0] | ~mask.any())
