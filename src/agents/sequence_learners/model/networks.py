"""The observation that every learner gets, and the layers that their networks are built from.

Flax keys the weights by these classes' names, so renaming one changes checkpoints and initial weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

Params = dict[str, Any]
"""A nested dictionary of weights."""

HE_INIT = nn.initializers.variance_scaling(2.0, "fan_in", "uniform")
_OUTPUT_INIT = nn.initializers.variance_scaling(0.1, "fan_in", "uniform")
_EMBEDDING_INIT = nn.initializers.normal(0.06)


class Obs(NamedTuple):
    """An observation, or a batch of them. Cells are numbered along the rows."""

    grid: Array | None  # [B, rows, columns, planes], or None if the two cells tell all that varies
    agent: Array  # [B], the agent's cell
    goal: Array  # [B], the goal's cell, or the number of cells if the goal is out of view


@dataclass(frozen=True)
class NetworkSpec:
    """The layout of the problem's frames, and the architecture that `NetworkSettings` asks for."""

    rows: int
    columns: int
    agent_plane: int
    goal_plane: int | None
    wall_plane: int | None
    has_fixed_walls: bool
    inputs: str
    channels: Sequence[int]
    dense: Sequence[int]
    position_codes: int
    position_base: float
    offset_radius: int = 0

    @property
    def n_cells(self) -> int:
        return self.rows * self.columns

    @property
    def embeds_cells(self) -> bool:
        """Whether the first layer looks up the agent's and the goal's cells, in place of multiplying one-hot planes."""
        return self.inputs == "planes" and not self.channels

    def observe(self, frame: Array, planes: Array) -> Obs:
        """Make the observation of one frame."""

        def marked_cell(plane: int | None) -> Array:
            if plane is None:
                return jnp.int32(self.n_cells)
            return jnp.where(planes[..., plane].ravel(), jnp.arange(self.n_cells), self.n_cells).min()

        grid = planes if self.inputs == "planes" else frame.astype(jnp.int16).reshape(self.rows, self.columns, -1)
        if self.embeds_cells:
            redundant = (self.agent_plane, self.goal_plane, self.wall_plane if self.has_fixed_walls else None)
            others = [plane for plane in range(planes.shape[-1]) if plane not in redundant]
            grid = planes[..., np.array(others)] if others else None
        return Obs(grid, marked_cell(self.agent_plane), marked_cell(self.goal_plane))

    def offset_index(self, obs: Obs) -> Array:
        """Number the goal's offset from the agent, clipped to `offset_radius`. A goal out of view has none."""
        goal, radius = jnp.where(obs.goal < self.n_cells, obs.goal, obs.agent), self.offset_radius
        offset = jnp.stack(jnp.divmod(goal, self.columns)) - jnp.stack(jnp.divmod(obs.agent, self.columns))
        down, right = offset.clip(-radius, radius) + radius
        return down * (2 * radius + 1) + right

    def positional_encodings(self) -> Array:
        """Return sines and cosines of each cell's row and then of its column, as [cells, position_codes]."""
        count = self.position_codes // 4
        frequencies = self.position_base ** (-np.arange(count) / count)
        angles = [index[:, None] * frequencies for index in np.divmod(np.arange(self.n_cells), self.columns)]
        return jnp.asarray(np.hstack([wave(angle) for angle in angles for wave in (np.sin, np.cos)]), jnp.float32)


def _activation(x: Array) -> Array:
    return nn.leaky_relu(x, 0.1)


class Trunk(nn.Module):
    """Returns the flattened convolutions of the grid beside the positional encodings, or None if there is neither."""

    spec: NetworkSpec

    @nn.compact
    def __call__(self, obs: Obs) -> Array | None:
        spec, features = self.spec, []
        if obs.grid is not None:
            x = obs.grid.astype(jnp.float32)
            for channels in spec.channels:
                x = nn.relu(nn.Conv(channels, (2, 2), padding="VALID", kernel_init=HE_INIT)(x))
            features.append(x.reshape(len(x), -1))
        if spec.position_codes:
            encodings = spec.positional_encodings()
            features += [encodings[obs.agent], encodings[jnp.where(obs.goal < spec.n_cells, obs.goal, obs.agent)]]
        return jnp.concatenate(features, -1) if features else None


class FirstLayer(nn.Module):
    """One dense layer over the observation, the trunk's features and `extra`, such as the action that a critic values.

    `extra` may have more leading axes than the batch. The other inputs' share is then computed once, and broadcast.
    """

    spec: NetworkSpec

    @nn.compact
    def __call__(self, obs: Obs, features: Array | None, extra: Array | None = None) -> Array:
        spec, width = self.spec, self.spec.dense[0]
        x = self.param("bias", nn.initializers.zeros, (width,))
        if spec.embeds_cells:
            embeddings = self.param("cells", _EMBEDDING_INIT, (2 * spec.n_cells + 1, width))
            x = x + (embeddings[obs.agent] + embeddings[spec.n_cells + obs.goal])
        if spec.offset_radius:
            offsets = self.param("offsets", _EMBEDDING_INIT, ((2 * spec.offset_radius + 1) ** 2, width))
            x = x + offsets[spec.offset_index(obs)]
        for name, inputs in (("features", features), ("extra", extra)):
            if inputs is not None:
                x = x + nn.Dense(width, use_bias=False, kernel_init=HE_INIT, name=name)(inputs)
        return _activation(x)


class Head(nn.Module):
    """The dense layers after the first."""

    spec: NetworkSpec
    n_outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in self.spec.dense[1:]:
            x = _activation(nn.Dense(width, kernel_init=HE_INIT)(x))
        return nn.Dense(self.n_outputs, kernel_init=_OUTPUT_INIT)(x)


class Network(nn.Module):
    """A trunk, a first layer and a head."""

    spec: NetworkSpec
    n_outputs: int

    @nn.compact
    def __call__(self, obs: Obs, extra: Array | None = None) -> Array:
        return Head(self.spec, self.n_outputs)(FirstLayer(self.spec)(obs, Trunk(self.spec)(obs), extra))
