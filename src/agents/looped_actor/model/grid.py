"""The actor and critic for grids: a token for each cell, a trunk, and heads."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from .core import normalised
from .halting import Readout, categorical_kl
from .trunk import Trunk

MASKED = -1e9
"""The logit of an action that is ruled out. It is finite, so that its share of a sum is zero and not NaN."""


def code_planes(frame: Any, codes: Any) -> Any:
    """A plane for each pair of a channel and a code, for a problem that brings no planes of its own."""
    channels, values = np.array(codes).T
    return as_cells(frame)[..., channels] == values


def as_cells(frame: Any) -> Any:
    """Rows, columns and channels. A flat frame is one row."""
    return frame.reshape(1, -1, 1) if frame.ndim < 2 else frame.reshape(*frame.shape[:2], -1)


def _positions(rows: int, columns: int) -> Any:
    y, x = np.mgrid[:rows, :columns]
    scaled = [np.linspace(-1, 1, rows)[y], np.linspace(-1, 1, columns)[x]]
    return np.stack([*scaled, y == 0, y == rows - 1, x == 0, x == columns - 1], axis=-1, dtype=np.float32)


class CellTokens(nn.Module):
    width: int
    radius: int

    @nn.compact
    def __call__(self, planes: Any) -> Any:
        examples, rows, columns, _ = planes.shape
        positions = jnp.tile(_positions(rows, columns), (examples, 1, 1, 1))
        padded = jnp.pad(planes, ((0, 0), (self.radius,) * 2, (self.radius,) * 2, (0, 0)))
        near = [padded[:, y : y + rows, x : x + columns] for y, x in np.ndindex((2 * self.radius + 1,) * 2)]
        cells = jnp.concatenate([*near, positions], axis=-1).reshape(examples, rows * columns, -1)
        readout = self.param("readout", nn.initializers.normal(0.02), (self.width,))
        return jnp.concatenate([jnp.tile(readout, (examples, 1, 1)), nn.Dense(self.width, name="cell")(cells)], axis=1)


class Heads(nn.Module):
    n_actions: int
    actions_per_cell: int

    @nn.compact
    def __call__(self, latent: Any, allowed: Any, token: Any) -> tuple[Any, Any]:
        readout = normalised(jnp.take_along_axis(latent, token[:, None, None], axis=1)[:, 0])
        if self.actions_per_cell:
            logits = nn.Dense(self.actions_per_cell, name="policy")(normalised(latent[:, 1:])).reshape(len(latent), -1)
        else:
            logits = nn.Dense(self.n_actions, name="policy")(readout)
        return jnp.where(allowed, logits, MASKED), nn.Dense(1, name="value")(readout)[:, 0]


class Decision(NamedTuple):
    logits: Any
    value: Any
    depth: Any


@dataclass(frozen=True)
class GridNetwork:
    trunk: Trunk
    n_actions: int
    actions_per_cell: int = 0
    agent_plane: int | None = None
    """If set, the heads read the token of the cell that this plane marks, instead of token 0."""
    token_radius: int = 0
    """A cell's token is made from the cells within so many rows and columns of it."""

    def init(self, key: Any, n_planes: int) -> Any:
        shape, (for_tokens, for_core, for_heads) = self.trunk.shape, jax.random.split(key, 3)
        planes = jnp.zeros((1, *(shape.grid or ()), n_planes))
        tokens, tokenizer = CellTokens(shape.width, self.token_radius).init_with_output(for_tokens, planes)
        heads = Heads(self.n_actions, self.actions_per_cell).init(for_heads, tokens, True, jnp.zeros(1, int))
        return {"tokens": tokenizer["params"], "core": self.trunk.init(for_core), "heads": heads["params"]}

    def __call__(self, params: Any, planes: Any, allowed: Any, wanted: Any = None) -> Decision:
        """Decide, from standardised planes, among the allowed actions. Rows that are not `wanted` may be skipped."""
        tokens = CellTokens(self.trunk.shape.width, self.token_radius).apply({"params": params["tokens"]}, planes)
        token = jnp.zeros(len(planes), int)
        if self.agent_plane is not None:
            token = 1 + planes[..., self.agent_plane].reshape(len(planes), -1).argmax(axis=1)
        readout = Readout(self._decode, categorical_kl, params["heads"], (allowed, token), wanted)
        latent, depth = self.trunk(params["core"], tokens, readout)
        return Decision(*self._decode(params["heads"], latent, readout.context), depth)

    def _decode(self, params: Any, latent: Any, context: tuple[Any, Any]) -> tuple[Any, Any]:
        logits, value = Heads(self.n_actions, self.actions_per_cell).apply({"params": params}, latent, *context)
        return logits, value
