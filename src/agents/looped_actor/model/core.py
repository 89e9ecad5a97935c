"""The recurrent cores: the transformer of Rusch et al. (arXiv:2609.37432), and a convolutional one.

One call of a core moves a latent a step towards its fixed point.
"""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Params = dict[str, Any]
"""A nested dictionary of weights."""
PyTree = Any

_EPSILON = 1e-5
_INITIAL_BLOCK_GATE, _INITIAL_LATENT_GATE = 0.75, 0.25
_INITIAL_LATENT_SCALE = 6.0
CROSS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))
"""The offsets of the cells that the convolutional core's kernels cover."""


@dataclass(frozen=True)
class CoreShape:
    """The sizes of a core."""

    width: int = 128
    heads: int = 4
    blocks: int = 2
    hidden: int = 512
    grid: tuple[int, int] | None = None
    """The rows and columns, if the tokens after the first are cells. They then pass through a convolution."""
    dtype: str = "float32"
    """The type of the matrix products. Weights, the latent and the halting test are always float32."""
    core: str = "transformer"
    """`transformer` or `conv`. The tokens of the convolutional core are all cells."""

    @property
    def n_tokens(self) -> int:
        """The number of tokens of a grid. The transformer has one more than there are cells."""
        return math.prod(self.grid or (0,)) + (self.core == "transformer")

    def module(self) -> nn.Module:
        return Core(self) if self.core == "transformer" else ConvCore(self)

    def initial_latent(self, tokens: Array) -> Array:
        """Return the latent that every decision starts from. Zeros leave a convolutional core its symmetries."""
        return initial_latent(tokens) if self.core == "transformer" else jnp.zeros_like(tokens)


def rms_norm(h: Array) -> Array:
    return h * jax.lax.rsqrt(jnp.mean(h * h, axis=-1, keepdims=True) + _EPSILON)


def initial_latent(tokens: Array) -> Array:
    """Return the transformer's first latent: one fixed random vector in every token, as [B, L, D]."""
    width = tokens.shape[-1]
    draws = np.random.RandomState(0).standard_normal(4 * width + 64)  # The same in every version of NumPy.
    vector = _INITIAL_LATENT_SCALE * draws[abs(draws) <= 2][:width]
    return jnp.broadcast_to(jnp.asarray(vector, jnp.float32), tokens.shape)


def _init_matrix(key: Array, shape: tuple[int, int]) -> Array:
    return jax.random.truncated_normal(key, -2, 2, shape) / math.sqrt(shape[0])


def _init_kernel(key: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.uniform(key, shape, minval=-1 / 3, maxval=1 / 3)


class Core(nn.Module):
    """Maps a latent and the input tokens, both [B, L, D], to the next latent."""

    shape: CoreShape

    @nn.compact
    def __call__(self, latent: Array, tokens: Array) -> Array:
        # Each channel learns how much of the residual stream (alpha_1) and of the last latent (alpha_2) it keeps.
        # The weights of new content, beta_1 and beta_2, follow from those, so that the latent keeps its scale.
        alpha_1 = self._gate("block_keep", _INITIAL_BLOCK_GATE)
        alpha_2 = self._gate("latent_keep", _INITIAL_LATENT_GATE)
        through_all_layers = alpha_1 ** (2 * self.shape.blocks)
        beta_2 = 1 - alpha_2 * through_all_layers
        beta_1 = beta_2 * (1 - alpha_1) / (1 - through_all_layers + _EPSILON)

        h = alpha_2 * self._depthwise_conv(latent) + beta_2 * tokens
        for block in range(self.shape.blocks):
            h = alpha_1 * h + beta_1 * self._attention(rms_norm(h), block)
            h = alpha_1 * h + beta_1 * self._swiglu(rms_norm(h), block)
        return h

    def _gate(self, name: str, initial: float) -> Array:
        logits = self.param(name, nn.initializers.constant(math.log(initial / (1 - initial))), (self.shape.width,))
        return jax.nn.sigmoid(logits)

    def _depthwise_conv(self, latent: Array) -> Array:
        if self.shape.grid is None:
            return latent
        (rows, columns), width = self.shape.grid, self.shape.width
        kernel = self.param("convolution", _init_kernel, (3, 3, width))
        padded = jnp.pad(latent[:, 1:].reshape(-1, rows, columns, width), ((0, 0), (1, 1), (1, 1), (0, 0)))
        # It is written as nine shifted products, since XLA's depthwise convolution is slow on a CPU.
        cells: Array = sum(kernel[y, x] * padded[:, y : y + rows, x : x + columns] for y in range(3) for x in range(3))
        return jnp.concatenate([latent[:, :1], cells.reshape(-1, rows * columns, width)], axis=1)

    def _linear(self, name: str, h: Array, size: int) -> Array:
        weights = self.param(name, _init_matrix, (h.shape[-1], size))
        rows = h.reshape(-1, h.shape[-1]).astype(self.shape.dtype)
        return (rows @ weights.astype(self.shape.dtype)).reshape(*h.shape[:-1], size)

    def _attention(self, h: Array, block: int) -> Array:
        width, heads = self.shape.width, self.shape.heads
        query, key, value = (  # [B, heads, L, D / heads]
            self._linear(f"{name}_{block}", h, width).reshape(*h.shape[:2], heads, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        scores = jnp.einsum("bhqc,bhkc->bhqk", query / math.sqrt(width // heads), key).astype(jnp.float32)
        attended = jnp.einsum("bhqk,bhkc->bhqc", jax.nn.softmax(scores).astype(value.dtype), value)
        return self._linear(f"mix_{block}", attended.swapaxes(1, 2).reshape(h.shape), width)

    def _swiglu(self, h: Array, block: int) -> Array:
        gate, up = (self._linear(f"{name}_{block}", h, self.shape.hidden) for name in ("gate", "up"))
        return self._linear(f"down_{block}", jax.nn.silu(gate) * up, self.shape.width)


class ConvCore(nn.Module):
    """A residual block of two convolutions that also sees the mean over all cells. It has the signature of `Core`."""

    shape: CoreShape

    @nn.compact
    def __call__(self, latent: Array, tokens: Array) -> Array:
        width, dtype = self.shape.width, self.shape.dtype
        z = (rms_norm(latent) + tokens).reshape(len(latent), *(self.shape.grid or ()), width)
        pooled = nn.Dense(width, name="pooled")(z.mean((1, 2), keepdims=True))
        first, second = (self.param(name, _init_matrix, (len(CROSS) * width, width)) for name in ("first", "second"))
        # Squaring the ReLU multiplies the inputs with one another, at no cost (So et al., 2021, arXiv:2109.08668).
        h = jax.nn.relu(cross_conv(z.astype(dtype), first.astype(dtype)) + pooled) ** 2 / 2
        return (z + cross_conv(h.astype(dtype), second.astype(dtype))).reshape(latent.shape)


@jax.custom_vjp
def cross_conv(x: Array, kernel: Array) -> Array:
    """Convolve [B, H, W, D] over each cell and its four neighbours, as one matrix product with a [5 D, D] kernel.

    That has 5/9 of the work of a 3x3 convolution. The backward pass is written out, so that it too gathers neighbours
    only once: the derived one scatters them, which is slow on a CPU.
    """
    return (_neighbourhoods(x, 1) @ kernel).reshape(x.shape)


def _cross_conv_bwd(inputs: tuple[Array, Array], d_output: Array) -> tuple[Array, Array]:
    (x, kernel), width = inputs, d_output.shape[-1]
    gathered = _neighbourhoods(d_output, -1)
    d_x = gathered @ kernel.reshape(-1, width, width).swapaxes(1, 2).reshape(kernel.shape)
    d_kernel = (x.reshape(-1, width).T @ gathered).reshape(width, -1, width).swapaxes(0, 1)
    return d_x.reshape(x.shape), d_kernel.reshape(kernel.shape)


cross_conv.defvjp(lambda x, kernel: (cross_conv(x, kernel), (x, kernel)), _cross_conv_bwd)


def _neighbourhoods(x: Array, sign: int) -> Array:
    """Return a row for each cell, [B H W, 5 D]. With a sign of -1, each neighbour changes place with its opposite."""
    _, rows, columns, width = x.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifted = [padded[:, 1 + sign * down :, 1 + sign * right :][:, :rows, :columns] for down, right in CROSS]
    return jnp.concatenate(shifted, axis=-1).reshape(-1, len(CROSS) * width)
