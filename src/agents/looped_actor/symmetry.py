"""Ties the convolutional network's weights, so that a rotated or reflected frame gets the same answer, turned with it.

This is a group convolution (Cohen and Welling, 2016, arXiv:1602.07576) over the eight symmetries of a square. The
network stays an ordinary one. Each symmetry permutes its channels, the offsets of its kernels and its actions, and so
the entries of each weight. Entries that are permuted into each other begin equal, and get their mean gradient. One
position then trains all eight of its forms for the cost of one.
"""

from collections.abc import Sequence
from itertools import product

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from .model.cells import N_SCALARS
from .model.core import CROSS, Params

Permutations = NDArray[np.int64]
"""For each of the eight symmetries, the index that each index is sent to: [8, N]."""

_MATRICES = np.array([np.diag(signs)[::order] for signs in product((1, -1), repeat=2) for order in (1, -1)])
_SQUARE = tuple(product((-1, 0, 1), repeat=2))
_SHARE_OF_TURNING_CHANNELS = 0.75


def _permutations(offsets: Sequence[Sequence[int]]) -> Permutations:
    """Return how the symmetries permute a set of offsets on the grid."""
    turned = np.einsum("gij,nj->gni", _MATRICES, np.array(offsets))
    permutations: Permutations = (turned[:, :, None] == np.array(offsets)).all(-1).argmax(-1)
    return permutations


def _fixed(size: int) -> Permutations:
    return np.tile(np.arange(size), (len(_MATRICES), 1))


def _concatenated(*parts: Permutations) -> Permutations:
    firsts = np.cumsum([0, *(part.shape[1] for part in parts)])
    return np.hstack([first + part for first, part in zip(firsts, parts, strict=False)])


def _flattened(*axes: Permutations) -> Permutations:
    """Return the permutations of a flattened array, from those of its axes."""
    flat = _fixed(1)
    for axis in axes:
        flat = (flat[:, :, None] * axis.shape[1] + axis[:, None]).reshape(len(axis), -1)
    return flat


def _channels(width: int) -> Permutations:
    """Divide the channels into sets of four, with one for each direction, and single ones that stay where they are."""
    n_sets = int(_SHARE_OF_TURNING_CHANNELS * width) // 4
    return _concatenated(*[_permutations(CROSS[1:])] * n_sets, _fixed(width - 4 * n_sets))


class Symmetry:
    """The ties among a `CellNetwork`'s weights.

    `directions` has the offset by which each action moves the agent. Without any, the planes and each cell's logits
    come in sets of four, for up, down, left and right.
    """

    def __init__(self, n_planes: int, width: int, directions: Sequence[tuple[int, int]]) -> None:
        channels, logits = _channels(width), _permutations(directions or CROSS[1:])
        planes = _fixed(n_planes) if directions else _flattened(_fixed(n_planes // 4), logits)
        convolution = _flattened(_permutations(CROSS), channels, channels)

        def dense(inputs: Permutations, outputs: Permutations) -> dict[str, Permutations]:
            return {"kernel": _flattened(inputs, outputs), "bias": outputs}

        self._permutations = {
            "tokens": dense(_flattened(_permutations(_SQUARE), planes), channels),
            "core": {"first": convolution, "second": convolution, "pooled": dense(channels, channels)},
            "heads": dense(channels, _concatenated(logits, _fixed(N_SCALARS))),
        }

    def tie(self, params: Params) -> Params:
        """Give each entry the value of the first that it is tied to. Unlike a mean, that keeps the initial variance."""

        def first(permutations: Permutations, param: Array) -> Array:
            return param.reshape(-1, permutations.shape[1])[:, permutations.min(0)].reshape(param.shape)

        tied: Params = jax.tree.map(first, self._permutations, params)
        return tied

    def average(self, grads: Params) -> Params:
        """Give tied entries their mean gradient. Adam and Muon then move them alike."""

        def mean(permutations: Permutations, grad: Array) -> Array:
            return grad.reshape(-1, permutations.shape[1])[:, permutations].mean(1).reshape(grad.shape)

        averaged: Params = jax.tree.map(mean, self._permutations, grads)
        return averaged
