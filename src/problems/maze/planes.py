"""A maze's frame as a network's input."""

from typing import Any

import jax.numpy as jnp

WALL, GOAL, AGENT = 2, 8, 10


def planes(frame: Any) -> Any:
    """Wall, goal and agent."""
    return frame[..., :1] == jnp.array([WALL, GOAL, AGENT])
