"""A Rush Hour frame as a network's input, which does not depend on how the pieces are numbered, and its moves."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

EMPTY, WALL, RED = range(3)


def planes(frame: Any) -> Any:
    """Piece, red car, wall, horizontal piece, vertical piece, joined to the right, and joined below."""
    piece, padded = frame >= RED, jnp.pad(frame, 1)
    left, right, above, below = (
        piece & (frame == neighbour)
        for neighbour in (padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1])
    )
    return jnp.stack([piece, frame == RED, frame == WALL, left | right, above | below, right, below], axis=-1)


def directed_planes(frame: Any) -> Any:
    """For each of up, down, left and right: joined that way, leaves that way, wall, and on the board."""
    padded = jnp.pad(frame, 1)
    neighbours = jnp.stack([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]], axis=-1)
    cells = jnp.broadcast_to(frame[..., None], neighbours.shape)
    joined, leaves = (cells >= RED) & (cells == neighbours), (cells == RED) & (jnp.arange(4) == 3)
    return jnp.concatenate([joined, leaves, cells == WALL, cells >= EMPTY], axis=-1)


def successors(frame: Any) -> Iterator[tuple[list[int], Any, bool]]:
    """Yield the actions that make each possible step, the frame that they lead to, and whether that is solved."""
    side, codes = len(frame), frame.ravel()
    for code in range(RED, codes.max() + 1):
        cells = np.flatnonzero(codes == code).tolist()
        stride = cells[1] - cells[0]
        for way, (front, back, by) in enumerate(((cells[0], cells[-1], -stride), (cells[-1], cells[0], stride))):
            is_at_edge = front // stride % side == way * (side - 1)
            if not is_at_edge and codes[front + by] == EMPTY:
                after = frame.copy()
                after.flat[[back, front + by]] = EMPTY, code
                yield [2 * cell + way for cell in cells], after, bool(after[(side - 1) // 2, -1] == RED)
