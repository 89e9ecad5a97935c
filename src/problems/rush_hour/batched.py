"""The rules in JAX. A state is the frame itself."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from harness import BatchedRules
from problems.rush_hour import planes
from problems.rush_hour.board import EMPTY_CODE, RED_CODE, WALL_CODE, Puzzle, exit_row
from problems.rush_hour.rules import SOLVE_REWARD, STEP_REWARD, codes


def _shifted(grid: Any, places: int, fill: Any) -> Any:
    """Each cell's neighbour, so many places to its right."""
    padded = jnp.pad(grid, ((0, 0), (abs(places),) * 2), constant_values=fill)
    return padded[:, abs(places) + places :][:, : grid.shape[1]]


def _can_slide(grid: Any, way: int) -> Any:
    """The cells of the horizontal pieces that can go left (-1) or right (1)."""
    behind, next_cell, second, third = (_shifted(grid, way * places, WALL_CODE) for places in (-1, 1, 2, 3))
    at_the_front = (behind == grid) & (next_cell == EMPTY_CODE)
    further_back = (next_cell == grid) & ((second == EMPTY_CODE) | (second == grid) & (third == EMPTY_CODE))
    return (grid >= RED_CODE) & (at_the_front | further_back)


def _movable(grid: Any) -> Any:
    return jnp.stack([_can_slide(grid, way) | _can_slide(grid.T, way).T for way in (-1, 1)], axis=-1).reshape(-1)


class BatchedTraffic(BatchedRules):
    actions_per_cell = 2
    planes = planes

    def __init__(self, side: int, shaping: bool) -> None:
        self._side, self._shaping = side, shaping
        self.n_actions = 2 * side * side

    def stack(self, starts: Sequence[Puzzle]) -> Any:
        cells = np.array([codes(start["board"]) for start in starts], np.int8)
        return jnp.asarray(cells.reshape(-1, self._side, self._side))

    def step(self, state: Any, action: Any, rng: Any) -> tuple[Any, Any, Any, Any]:
        cells = state.reshape(-1)
        code = cells[action // 2]
        piece = cells == code
        stride = jnp.where((piece[1:] & piece[:-1]).any(), 1, self._side)
        target = jnp.roll(piece, jnp.where(action % 2 == 1, stride, -stride))
        moved = jnp.where(target, code, jnp.where(piece, EMPTY_CODE, cells)).reshape(state.shape)
        following = jnp.where(_movable(state)[action], moved, state)
        solved = following[exit_row(self._side), -1] == RED_CODE
        reward = STEP_REWARD + SOLVE_REWARD * solved
        if self._shaping:
            reward += self._potential(following) - self._potential(state)
        return following, reward.astype(jnp.float32), solved, solved

    def potential(self, state: Any) -> Any:
        """Nothing where the reward holds it already, so that no step is shaped twice."""
        return 0.0 if self._shaping else self._potential(state)

    def _potential(self, state: Any) -> Any:
        row = state[exit_row(self._side)]
        ahead = jnp.arange(self._side) > jnp.argmax(row == RED_CODE) + 1
        return -(ahead.sum() + (ahead & (row != EMPTY_CODE)).sum())

    def frame(self, state: Any) -> Any:
        return state

    def legal(self, state: Any) -> Any:
        mask = _movable(state)
        return mask.at[0].set(mask[0] | ~mask.any())
