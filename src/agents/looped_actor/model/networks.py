"""The trunk, in its three arms, and the published policy for grids that is built on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import itemgetter
from types import ModuleType
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from .core import CoreShape, Params, rms_norm
from .halting import Halting, Readout, categorical_kl, compact_loop, scan_loop

LOOPED, ISO_FLOPS, ISO_PARAM = "looped", "iso_flops", "iso_param"
MASKED_LOGIT = -1e9
"""The logit of a masked action. It is finite, so that the action's term in the entropy is 0 and not NaN."""

_CHUNKS_PER_BATCH = 8
_CPU_CHUNK_ELEMENTS = 160_000
"""With a latent of about this size, a CPU's matrix products are efficient and still fit its cache."""
EMBEDDING_STD = 0.02


@dataclass(frozen=True)
class Trunk:
    """One core in a halting loop (`looped`), a stack of `cap` cores (`iso_flops`), or one call (`iso_param`)."""

    arm: str
    shape: CoreShape
    halting: Halting
    compact: bool = True
    """Whether the looped arm uses `compact_loop` or `scan_loop`."""
    chunk: int | None = None
    """The chunk size of the compact loop. With None it is chosen for the device."""

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Trunk":
        """Invert `dataclasses.asdict`, also after a round trip through JSON."""
        grid = fields["shape"]["grid"]
        shape = CoreShape(**{**fields["shape"], "grid": grid and tuple(grid)})
        return cls(**{**fields, "shape": shape, "halting": Halting(**fields["halting"])})

    def init(self, key: Array) -> Params:
        """Return new weights. Those of a stack have a leading axis of cores."""
        tokens = jax.ShapeDtypeStruct((1, self.shape.n_tokens, self.shape.width), jnp.float32)

        def init_core(key: Array) -> Params:
            params: Params = self.shape.module().lazy_init(key, tokens, tokens)["params"]
            return params

        if self.arm != ISO_FLOPS:
            return init_core(key)
        stack: Params = jax.vmap(init_core)(jax.random.split(key, self.halting.cap))
        return stack

    def __call__(self, params: Params, tokens: Array, readout: Readout) -> tuple[Array, Array]:
        """Map tokens [B, L, D] to the final latents [B, L, D] and the depths [B]."""
        start = self.shape.initial_latent
        if self.arm == ISO_PARAM:
            return self._core(params, start(tokens), tokens), jnp.ones(len(tokens), jnp.int32)
        if self.arm == ISO_FLOPS:
            layer = jax.checkpoint(lambda latent, core: (self._core(core, latent, tokens), None), prevent_cse=False)
            latent, _ = jax.lax.scan(layer, start(tokens), params)
            return latent, jnp.full(len(tokens), self.halting.cap, jnp.int32)
        if self.compact:
            chunk_size = self._chunk_size(*tokens.shape)
            return compact_loop(self._core, self.halting, chunk_size, params, tokens, readout, start)
        return scan_loop(self._core, self.halting, params, tokens, readout, start)

    def unroll(self, params: Params, latent: Array, tokens: Array, n_loops: int) -> list[Array]:
        """Go on from a latent without halting, and return it after each call. Only the looped arm heeds `n_loops`."""
        if self.arm == ISO_FLOPS:
            cores = [jax.tree.map(itemgetter(index), params) for index in range(self.halting.cap)]
        else:
            cores = [params] * (n_loops if self.arm == LOOPED else 1)
        return list(accumulate(cores, lambda latent, core: self._core(core, latent, tokens), initial=latent))[1:]

    def _core(self, params: Params, latent: Array, tokens: Array) -> Array:
        return cast(Array, self.shape.module().apply({"params": params}, latent, tokens))

    def _chunk_size(self, batch_size: int, n_tokens: int, width: int) -> int:
        if self.chunk:
            return min(self.chunk, batch_size)
        size = -(-batch_size // _CHUNKS_PER_BATCH)
        if jax.default_backend() == "cpu":
            fitting = max(_CPU_CHUNK_ELEMENTS // (n_tokens * width), 1)
            size = min(size, 1 << fitting.bit_length() - 1)
        return size


def as_cells(frame: Array) -> Array:
    """Reshape a frame to [H, W, channels]. A flat frame becomes one row."""
    return frame.reshape(1, -1, 1) if frame.ndim < 2 else frame.reshape(*frame.shape[:2], -1)


def one_hot_planes(frame: Array, codes: Sequence[tuple[int, int]]) -> Array:
    """Encode a frame with one plane for each pair of a channel and a code."""
    channels, values = np.array(codes).T
    return as_cells(frame)[..., channels] == values


def mask_no_ops(action_mask: Array, frame: Array, planes: ModuleType | None) -> Array:
    """Also mask the actions that would change nothing, if the problem's `planes` module tells them and any is left."""
    if planes is None or not hasattr(planes, "effective_actions"):
        return action_mask
    effective = action_mask & planes.effective_actions(frame)
    return jnp.where(effective.any(), effective, action_mask)


def _position_features(rows: int, columns: int) -> NDArray[np.float32]:
    """Return each cell's scaled coordinates, and whether it is on each of the four edges, as [H, W, 6]."""
    y, x = np.mgrid[:rows, :columns]
    scaled = [np.linspace(-1, 1, rows)[y], np.linspace(-1, 1, columns)[x]]
    return np.stack([*scaled, y == 0, y == rows - 1, x == 0, x == columns - 1], axis=-1, dtype=np.float32)


class CellTokenizer(nn.Module):
    """Maps observations [B, H, W, C] to a learned readout token and a token for each cell, [B, 1 + H * W, D]."""

    width: int
    radius: int

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        batch_size, rows, columns, _ = obs.shape
        positions = jnp.tile(_position_features(rows, columns), (batch_size, 1, 1, 1))
        padded = jnp.pad(obs, ((0, 0), (self.radius,) * 2, (self.radius,) * 2, (0, 0)))
        window = [padded[:, y : y + rows, x : x + columns] for y, x in np.ndindex((2 * self.radius + 1,) * 2)]
        cells = jnp.concatenate([*window, positions], axis=-1).reshape(batch_size, rows * columns, -1)
        readout = self.param("readout", nn.initializers.normal(EMBEDDING_STD), (self.width,))
        cell_tokens = nn.Dense(self.width, name="cell")(cells)
        return jnp.concatenate([jnp.tile(readout, (batch_size, 1, 1)), cell_tokens], axis=1)


class Heads(nn.Module):
    """Maps latents [B, L, D] to masked logits [B, A] and values [B]."""

    n_actions: int
    actions_per_cell: int

    @nn.compact
    def __call__(self, latent: Array, action_mask: Array, readout_index: Array) -> tuple[Array, Array]:
        readout = rms_norm(jnp.take_along_axis(latent, readout_index[:, None, None], axis=1)[:, 0])
        if self.actions_per_cell:
            logits = nn.Dense(self.actions_per_cell, name="policy")(rms_norm(latent[:, 1:])).reshape(len(latent), -1)
        else:
            logits = nn.Dense(self.n_actions, name="policy")(readout)
        return jnp.where(action_mask, logits, MASKED_LOGIT), nn.Dense(1, name="value")(readout)[:, 0]


class Prediction(NamedTuple):
    logits: Array  # [B, A]
    value: Array  # [B]
    depth: Array  # [B]


@dataclass(frozen=True)
class GridActorCritic:
    """A categorical policy and a value function that share a trunk."""

    trunk: Trunk
    n_actions: int
    actions_per_cell: int = 0
    """If it is not 0, each cell's token gives the logits of this many actions."""
    agent_plane: int | None = None
    """If it is set, the heads read the token of the cell that this plane marks, and not the readout token."""
    token_radius: int = 0
    """A cell's token is made from the cells within this many rows and columns of it."""

    def init(self, key: Array, n_planes: int) -> Params:
        shape, (tokenizer_key, core_key, heads_key) = self.trunk.shape, jax.random.split(key, 3)
        obs = jnp.zeros((1, *(shape.grid or ()), n_planes))
        tokens, tokenizer = CellTokenizer(shape.width, self.token_radius).init_with_output(tokenizer_key, obs)
        heads = Heads(self.n_actions, self.actions_per_cell).init(heads_key, tokens, True, jnp.zeros(1, int))
        return {"tokens": tokenizer["params"], "core": self.trunk.init(core_key), "heads": heads["params"]}

    def __call__(self, params: Params, obs: Array, action_mask: Array, row_mask: Array | None = None) -> Prediction:
        """Run on normalised observations [B, H, W, C]. Rows where `row_mask` is false may be skipped."""
        tokens = CellTokenizer(self.trunk.shape.width, self.token_radius).apply({"params": params["tokens"]}, obs)
        readout_index = jnp.zeros(len(obs), int)
        if self.agent_plane is not None:
            readout_index = 1 + obs[..., self.agent_plane].reshape(len(obs), -1).argmax(axis=1)
        readout = Readout(self._decode, categorical_kl, params["heads"], (action_mask, readout_index), row_mask)
        latent, depth = self.trunk(params["core"], tokens, readout)
        return Prediction(*self._decode(params["heads"], latent, readout.context), depth)

    def _decode(self, params: Params, latent: Array, context: tuple[Array, Array]) -> tuple[Array, Array]:
        logits, value = Heads(self.n_actions, self.actions_per_cell).apply({"params": params}, latent, *context)
        return logits, value
