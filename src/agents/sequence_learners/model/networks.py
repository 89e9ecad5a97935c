"""What every learner sees, and the layers that all of them read it with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

HE = nn.initializers.variance_scaling(2.0, "fan_in", "uniform")
_SMALL = nn.initializers.variance_scaling(0.1, "fan_in", "uniform")
_CELLS = nn.initializers.normal(0.06)


class Seen(NamedTuple):
    grid: Any
    """The planes or codes that the trunk reads; None if the two cells say it all."""
    agent: Any
    """The number of its cell, counted along the rows."""
    goal: Any
    """Likewise, or the count of cells if it is not in view."""


@dataclass(frozen=True)
class Shape:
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

    @property
    def cells(self) -> int:
        return self.rows * self.columns

    @property
    def looks_cells_up(self) -> bool:
        """A dense layer on a plane with one mark gives one row of its weights, which is quicker looked up."""
        return self.inputs == "planes" and not self.channels

    def see(self, frame: Any, planes: Any) -> Seen:
        """Of one frame."""

        def marked(plane: int | None) -> Any:
            if plane is None:
                return jnp.int32(self.cells)
            return jnp.where(planes[..., plane].ravel(), jnp.arange(self.cells), self.cells).min()

        grid = planes if self.inputs == "planes" else frame.astype(jnp.int16).reshape(self.rows, self.columns, -1)
        if self.looks_cells_up:
            known = (self.agent_plane, self.goal_plane, self.wall_plane if self.has_fixed_walls else None)
            others = [plane for plane in range(planes.shape[-1]) if plane not in known]
            grid = planes[..., np.array(others)] if others else None
        return Seen(grid, marked(self.agent_plane), marked(self.goal_plane))

    def position_table(self) -> Any:
        """The code of each cell: sines and cosines of its row, then of its column."""
        count = self.position_codes // 4
        frequencies = self.position_base ** (-np.arange(count) / count)
        angles = [place[:, None] * frequencies for place in np.divmod(np.arange(self.cells), self.columns)]
        return jnp.asarray(np.hstack([wave(angle) for angle in angles for wave in (np.sin, np.cos)]), jnp.float32)


def activation(values: Any) -> Any:
    return nn.leaky_relu(values, 0.1)


class Trunk(nn.Module):
    """The convolutions, flattened, beside the position codes. None if there is neither a grid nor a code."""

    shape: Shape

    @nn.compact
    def __call__(self, seen: Seen) -> Any:
        shape, parts = self.shape, []
        if seen.grid is not None:
            grid = seen.grid.astype(jnp.float32)
            for channels in shape.channels:
                grid = nn.relu(nn.Conv(channels, (2, 2), padding="VALID", kernel_init=HE)(grid))
            parts.append(grid.reshape(len(grid), -1))
        if shape.position_codes:
            table = shape.position_table()
            parts += [table[seen.agent], table[jnp.where(seen.goal < shape.cells, seen.goal, seen.agent)]]
        return jnp.concatenate(parts, -1) if parts else None


class FirstLayer(nn.Module):
    """One dense layer over all inputs. `extra` may have more leading axes, and the rest is then computed once."""

    shape: Shape

    @nn.compact
    def __call__(self, seen: Seen, features: Any, extra: Any = None) -> Any:
        shape, width = self.shape, self.shape.dense[0]
        total = self.param("bias", nn.initializers.zeros, (width,))
        if shape.looks_cells_up:
            cells = self.param("cells", _CELLS, (2 * shape.cells + 1, width))
            total = total + (cells[seen.agent] + cells[shape.cells + seen.goal])
        for name, part in (("features", features), ("extra", extra)):
            if part is not None:
                total = total + nn.Dense(width, use_bias=False, kernel_init=HE, name=name)(part)
        return activation(total)


class Head(nn.Module):
    """The layers after the first."""

    shape: Shape
    outputs: int

    @nn.compact
    def __call__(self, hidden: Any) -> Any:
        for width in self.shape.dense[1:]:
            hidden = activation(nn.Dense(width, kernel_init=HE)(hidden))
        return nn.Dense(self.outputs, kernel_init=_SMALL)(hidden)


class Network(nn.Module):
    shape: Shape
    outputs: int

    @nn.compact
    def __call__(self, seen: Seen, extra: Any = None) -> Any:
        return Head(self.shape, self.outputs)(FirstLayer(self.shape)(seen, Trunk(self.shape)(seen), extra))
