"""A Sokoban frame as a network's input."""

from typing import Any

import jax.numpy as jnp

WALL, FLOOR, GOAL, BOX_ON_GOAL, BOX, PLAYER, PLAYER_ON_GOAL = range(7)


def planes(frame: Any) -> Any:
    """Wall, box, goal and player."""
    kinds = [(WALL,), (BOX, BOX_ON_GOAL), (GOAL, BOX_ON_GOAL, PLAYER_ON_GOAL), (PLAYER, PLAYER_ON_GOAL)]
    return jnp.stack([jnp.isin(frame, jnp.array(codes)) for codes in kinds], axis=-1)
