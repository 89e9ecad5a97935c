"""A Rush Hour frame as a network's input, which does not depend on how the pieces are numbered."""

from typing import Any

import jax.numpy as jnp

WALL, RED = 1, 2


def planes(frame: Any) -> Any:
    """Piece, red car, wall, horizontal piece, vertical piece, joined to the right, and joined below."""
    piece, padded = frame >= RED, jnp.pad(frame, 1)
    left, right, above, below = (
        piece & (frame == neighbour)
        for neighbour in (padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1])
    )
    return jnp.stack([piece, frame == RED, frame == WALL, left | right, above | below, right, below], axis=-1)
