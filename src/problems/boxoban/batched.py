"""The rules of Sokoban as JAX functions, for trainers that play many levels at once."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from harness import BatchedRules

from . import planes, rules
from .rules import BOX, BOX_ON_GOAL, FLOOR, GOAL, PLAYER, PLAYER_ON_GOAL, WALL, Start, level_of

_PUSH_WEIGHT, _STEP_WEIGHT = 0.5, 0.1


def _distances_to(marked: Array) -> Array:
    """Return each cell's Manhattan distance to the nearest marked cell, ignoring walls."""
    distances = jnp.where(marked, 0, sum(marked.shape))
    for _ in range(2):
        places = np.arange(len(distances))
        distances = (distances + abs(places[:, None] - places)[..., None]).min(axis=1).T
    return distances


class State(NamedTuple):
    """The state of a level. Checkpoints store its fields by name, so renaming one needs a migration."""

    cells: Array
    """The frame holds the cell codes, with the shape (rows, columns)."""
    player: Array
    """The player's cell is counted row by row."""
    loose: Array
    """The number of boxes that are not on a goal."""


class BatchedSokoban(BatchedRules):
    n_actions = len(rules.MOVES)
    planes = planes
    agent_plane = 3
    directions = tuple(rules.MOVES.values())
    border = 1

    def stack(self, starts: Sequence[Start]) -> State:
        """Stack the levels, padding smaller ones with wall below and to the right."""
        levels = [level_of(start) for start in starts]
        height, width = max(map(len, levels)), max(len(level[0]) for level in levels)
        text = "".join("".join(row.ljust(width, "#") for row in level).ljust(height * width, "#") for level in levels)
        cells = np.frombuffer(text.encode().translate(rules.CODES), np.int8).reshape(len(levels), -1)
        return State(
            jnp.asarray(cells.reshape(-1, height, width)),
            jnp.asarray(np.isin(cells, (PLAYER, PLAYER_ON_GOAL)).argmax(axis=1), jnp.int32),
            jnp.asarray((cells == BOX).sum(axis=1), jnp.int32),
        )

    def step(self, state: State, action: Array, rng: Array) -> tuple[State, Array, Array, Array]:
        cells, width = state.cells.ravel(), state.cells.shape[1]
        move = jnp.array([down * width + right for down, right in rules.MOVES.values()], jnp.int32)[action]
        places = state.player + move * jnp.arange(3, dtype=jnp.int32)
        # Only what lies beyond a wall can be off the board, and that is never used.
        left, entered, beyond = cells.at[places].get(mode="clip", wrap_negative_indices=False)
        meets_box = (entered == BOX) | (entered == BOX_ON_GOAL)
        pushes = meets_box & ((beyond == FLOOR) | (beyond == GOAL))
        walks = pushes | (~meets_box & (entered != WALL))
        changes = (
            (walks, jnp.where(left == PLAYER, FLOOR, GOAL)),
            (walks, jnp.where((entered == GOAL) | (entered == BOX_ON_GOAL), PLAYER_ON_GOAL, PLAYER)),
            (pushes, jnp.where(beyond == GOAL, BOX_ON_GOAL, BOX)),
        )
        written = jnp.stack(
            [jnp.where(happens, place, cells.size) for place, (happens, _) in zip(places, changes, strict=True)]
        )
        cells = cells.at[written].set(jnp.stack([code for _, code in changes]).astype(cells.dtype), mode="drop")
        placed = pushes * (jnp.int32(beyond == GOAL) - jnp.int32(entered == BOX_ON_GOAL))
        next_state = State(cells.reshape(state.cells.shape), state.player + walks * move, state.loose - placed)
        solved = next_state.loose == 0
        return next_state, rules.STEP_REWARD + rules.BOX_REWARD * placed + rules.SOLVE_REWARD * solved, solved, solved

    def frame(self, state: State) -> Array:
        return state.cells

    def legal(self, state: State) -> Array:
        return jnp.ones(self.n_actions, bool)

    def potential(self, state: State) -> Array:
        """Return minus a weighted sum of distances: from each box to a free goal, and from the player to a box."""
        boxes, free = state.cells == BOX, (state.cells == GOAL) | (state.cells == PLAYER_ON_GOAL)
        pushes, steps = (_distances_to(free) * boxes).sum(), _distances_to(boxes).ravel()[state.player] - 1
        return jnp.where(state.loose > 0, -_PUSH_WEIGHT * pushes - _STEP_WEIGHT * steps, 0.0)

    def simplified(self, state: State, difficulty: Array, rng: Array) -> State:
        """Keep one loose box, and each other with the probability `difficulty`. The level stays solvable."""
        is_loose = state.cells == BOX
        draws = jnp.where(is_loose, jax.random.uniform(rng, is_loose.shape), 1)
        # The least draw is rescaled away, so that the others are uniform again.
        is_removed = is_loose & (draws - draws.min() > difficulty * (1 - draws.min()))
        return State(jnp.where(is_removed, FLOOR, state.cells), state.player, state.loose - is_removed.sum())
