"""The core of Rusch et al. (arXiv:2609.37432): one call takes a latent a step towards its fixed point."""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

_EPSILON = 1e-5
_BLOCK_KEEP, _LATENT_KEEP = 0.75, 0.25
_FIRST_LATENT_SCALE = 6.0


@dataclass(frozen=True)
class Shape:
    width: int = 128
    heads: int = 4
    blocks: int = 2
    hidden: int = 512
    grid: tuple[int, int] | None = None
    """Rows and columns, if the tokens after the readout are cells. They then pass through a convolution."""
    dtype: str = "float32"
    """Of the matrix products. Weights, the latent and the halting test are always float32."""


def normalised(h: Any) -> Any:
    return h * jax.lax.rsqrt(jnp.mean(h * h, axis=-1, keepdims=True) + _EPSILON)


def first_latent(tokens: Any) -> Any:
    """One untrained vector in every token. `RandomState` gives the same values in every version of NumPy."""
    width = tokens.shape[-1]
    draws = np.random.RandomState(0).standard_normal(4 * width + 64)
    return jnp.broadcast_to(
        jnp.asarray(_FIRST_LATENT_SCALE * draws[abs(draws) <= 2][:width], jnp.float32), tokens.shape
    )


def _matrix(key: Any, shape: tuple[int, int]) -> Any:
    return jax.random.truncated_normal(key, -2, 2, shape) / math.sqrt(shape[0])


def _kernel(key: Any, shape: tuple[int, ...]) -> Any:
    return jax.random.uniform(key, shape, minval=-1 / 3, maxval=1 / 3)


class Core(nn.Module):
    """Maps a latent and the input, both [example, token, channel], to the next latent."""

    shape: Shape

    @nn.compact
    def __call__(self, latent: Any, tokens: Any) -> Any:
        keep, carry = self._gate("block_keep", _BLOCK_KEEP), self._gate("latent_keep", _LATENT_KEEP)
        kept = keep ** (2 * self.shape.blocks)
        inject = 1 - carry * kept
        gain = inject * (1 - keep) / (1 - kept + _EPSILON)
        h = carry * self._convolved(latent) + inject * tokens
        for block in range(self.shape.blocks):
            h = keep * h + gain * self._attention(normalised(h), block)
            h = keep * h + gain * self._mlp(normalised(h), block)
        return h

    def _gate(self, name: str, first: float) -> Any:
        logits = self.param(name, nn.initializers.constant(math.log(first / (1 - first))), (self.shape.width,))
        return jax.nn.sigmoid(logits)

    def _convolved(self, latent: Any) -> Any:
        if self.shape.grid is None:
            return latent
        (rows, columns), width = self.shape.grid, self.shape.width
        kernel = self.param("convolution", _kernel, (3, 3, width))
        padded = jnp.pad(latent[:, 1:].reshape(-1, rows, columns, width), ((0, 0), (1, 1), (1, 1), (0, 0)))
        # Nine shifted products, since XLA's depthwise convolution is slow on a CPU.
        cells: Any = sum(kernel[y, x] * padded[:, y : y + rows, x : x + columns] for y in range(3) for x in range(3))
        return jnp.concatenate([latent[:, :1], cells.reshape(-1, rows * columns, width)], axis=1)

    def _mapped(self, name: str, h: Any, size: int) -> Any:
        weights = self.param(name, _matrix, (h.shape[-1], size))
        rows = h.reshape(-1, h.shape[-1]).astype(self.shape.dtype)
        return (rows @ weights.astype(self.shape.dtype)).reshape(*h.shape[:-1], size)

    def _attention(self, h: Any, block: int) -> Any:
        width, heads = self.shape.width, self.shape.heads
        query, key, value = (
            self._mapped(f"{name}_{block}", h, width).reshape(*h.shape[:2], heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = jnp.einsum("bhqc,bhkc->bhqk", query / math.sqrt(width // heads), key).astype(jnp.float32)
        mixed = jnp.einsum("bhqk,bhkc->bhqc", jax.nn.softmax(scores).astype(value.dtype), value)
        return self._mapped(f"mix_{block}", mixed.swapaxes(1, 2).reshape(h.shape), width)

    def _mlp(self, h: Any, block: int) -> Any:
        gate, up = (self._mapped(f"{name}_{block}", h, self.shape.hidden) for name in ("gate", "up"))
        return self._mapped(f"down_{block}", jax.nn.silu(gate) * up, self.shape.width)
