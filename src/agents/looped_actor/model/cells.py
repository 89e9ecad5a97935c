"""A network that answers for every cell on which the agent could stand.

It does not see the agent. So one pass is trained on all those states at once, and play needs a new pass only when
something else has moved. P is the number of those places: the cells inside the border, or 1 if there is no agent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from .core import Params, rms_norm
from .halting import Readout, categorical_kl
from .networks import MASKED_LOGIT, Prediction, Trunk

N_SCALARS = 3
"""The heads give this many numbers after the logits."""


class CellOutputs(NamedTuple):
    logits: Array  # [B, P, A]
    value: Array  # [B, P], for PPO
    log_distance: Array  # [B, P], of the steps to the goal
    deadlock_logit: Array  # [B, P]


def mean_kl(logits: Array, previous_logits: Array) -> Array:
    """Return the KL divergence between two policies, averaged over the places."""
    return categorical_kl(logits, previous_logits).mean(axis=1)


@dataclass(frozen=True)
class CellNetwork:
    """A policy, a value, a distance and a deadlock logit on one trunk. Its inputs are planes of 0 and 1."""

    trunk: Trunk
    n_actions: int
    actions_per_cell: int = 0
    """If it is not 0, each cell's token gives the logits of this many actions."""
    agent_plane: int | None = None
    """The plane that marks the agent's cell. It is hidden from the trunk, and chooses the place."""
    border: int = 0
    """The cells this near the edge are always wall, and get no token."""
    cell_directions: Sequence[int] = ()
    """If this is set, a cell has a logit for each of four directions, which counts towards this one of its actions."""

    def init(self, key: Array, n_planes: int) -> Params:
        shape, (tokenizer_key, core_key, heads_key) = self.trunk.shape, jax.random.split(key, 3)
        return {
            "tokens": self._tokenizer.init(tokenizer_key, jnp.zeros((1, 3, 3, n_planes)))["params"],
            "core": self.trunk.init(core_key),
            "heads": self._heads.init(heads_key, jnp.zeros(shape.width))["params"],
        }

    def __call__(self, params: Params, obs: Array, action_mask: Array, row_mask: Array | None = None) -> Prediction:
        """Run on observations [B, H, W, C], and answer for the place where the agent is."""
        outputs, depth = self.all_places(params, obs, row_mask)
        here = jnp.arange(len(obs)), self.place(obs)
        return Prediction(jnp.where(action_mask, outputs.logits[here], MASKED_LOGIT), outputs.value[here], depth)

    def all_places(self, params: Params, obs: Array, row_mask: Array | None = None) -> tuple[CellOutputs, Array]:
        """Return the outputs for all places, and the depths [B]."""

        def policy_and_value(heads: Params, latent: Array, context: None) -> tuple[Array, Array]:
            outputs = self.decode(heads, latent)
            return outputs.logits, outputs.value.mean(axis=1)

        readout = Readout(policy_and_value, mean_kl, params["heads"], row_mask=row_mask)
        latent, depth = self.trunk(params["core"], self.tokenize(params["tokens"], obs), readout)
        return self.decode(params["heads"], latent), depth

    def place(self, obs: Array) -> Array:
        """Return the index of the agent's place, [B]."""
        if self.agent_plane is None:
            return jnp.zeros(len(obs), int)
        return self.by_place(obs[..., self.agent_plane]).argmax(axis=1)

    def by_place(self, x: Array) -> Array:
        """Reshape what is given for each state of a position, [B, H, W, ...] or [B, ...], to [B, P, ...]."""
        if self.agent_plane is None:
            return x[:, None]
        inside = x[:, self.border : x.shape[1] - self.border, self.border : x.shape[2] - self.border]
        return inside.reshape(len(x), -1, *x.shape[3:])

    def without_agent(self, obs: Array) -> Array:
        return obs if self.agent_plane is None else obs.at[..., self.agent_plane].set(False)

    def tokenize(self, tokenizer: Params, obs: Array) -> Array:
        """Return a token for each cell, made from its 3x3 neighbourhood, [B, L, D]."""
        planes = jax.lax.pad(
            self.without_agent(obs).astype(jnp.float32),
            0.0,
            [(0, 0, 0), *[(1 - self.border,) * 2 + (0,)] * 2, (0, 0, 0)],
        )
        cells = jnp.asarray(self._tokenizer.apply({"params": tokenizer}, planes))
        cells = cells.reshape(len(obs), -1, self.trunk.shape.width)
        return jnp.pad(cells, ((0, 0), (self.trunk.shape.n_tokens - cells.shape[1], 0), (0, 0)))

    def decode(self, heads: Params, latent: Array) -> CellOutputs:
        rows, columns = self.trunk.shape.grid or (0, 0)
        outputs = jnp.asarray(self._heads.apply({"params": heads}, rms_norm(latent[:, -rows * columns :])))
        logits, scalars = outputs[..., :-N_SCALARS], outputs[..., -N_SCALARS:]
        if self.cell_directions:
            counts = jnp.arange(self.actions_per_cell)[:, None] == jnp.array(self.cell_directions)
            logits = jax.nn.logsumexp(jnp.where(counts, logits[..., None, :], MASKED_LOGIT), axis=-1)
        if self.agent_plane is None:
            scalars = scalars.mean(axis=1, keepdims=True)
            logits = logits.reshape(len(latent), 1, -1) if self.actions_per_cell else logits.mean(axis=1, keepdims=True)
        return CellOutputs(logits, *jnp.moveaxis(scalars, -1, 0))

    @property
    def _tokenizer(self) -> nn.Module:
        return nn.Conv(self.trunk.shape.width, (3, 3), padding="VALID")

    @property
    def _heads(self) -> nn.Module:
        n_logits = len(self.cell_directions) or self.actions_per_cell or self.n_actions
        return nn.Dense(n_logits + N_SCALARS, kernel_init=nn.initializers.normal(0.02))
