"""The looped actor on state vectors. This file goes into the exported controller, so it imports only `model`."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn import initializers

from ..model.core import normalised
from ..model.halting import Readout, gaussian_kl
from ..model.trunk import Trunk

_EMBEDDING_STD = 0.02
_HEAD_VARIANCE = 0.01


def _mean(head: Any, latent: Any, context: None) -> tuple[Any, None]:
    return normalised(latent[:, 0]) @ head["kernel"] + head["bias"], None


@dataclass(frozen=True)
class Actor:
    """A Gaussian policy with a standard deviation of one."""

    trunk: Trunk
    paired: bool
    """Whether a number of the state and the same number of the goal share a token."""
    observation_size: int
    action_size: int

    def init(self, key: Any) -> Any:
        width, keys = self.trunk.shape.width, jax.random.split(key, 6)
        embedding = initializers.normal(_EMBEDDING_STD)
        tokenizer = {
            "kernel": initializers.glorot_uniform()(keys[0], (2 if self.paired else 1, width)),
            "bias": jnp.zeros(width),
            "positions": embedding(keys[1], (self.observation_size, width)),
            "readout": embedding(keys[2], (width,)),
        }
        if not self.paired:
            tokenizer["roles"] = embedding(keys[3], (2, width))
        small = initializers.variance_scaling(_HEAD_VARIANCE, "fan_avg", "uniform")
        head = {"kernel": small(keys[4], (width, self.action_size)), "bias": jnp.zeros(self.action_size)}
        return {"tokenizer": tokenizer, "trunk": self.trunk.init(keys[5]), "head": head}

    def tokens(self, tokenizer: Any, states: Any, goals: Any) -> Any:
        """The readout; then the pairs, or the state's numbers and after them the goal's."""

        def embedded(*numbers: Any) -> Any:
            return jnp.stack(numbers, -1) @ tokenizer["kernel"] + tokenizer["bias"] + tokenizer["positions"]

        if self.paired:
            parts = [embedded(states, goals)]
        else:
            parts = [embedded(states) + tokenizer["roles"][0], embedded(goals) + tokenizer["roles"][1]]
        readout = jnp.broadcast_to(tokenizer["readout"], (len(states), 1, self.trunk.shape.width))
        return jnp.concatenate([readout, *parts], axis=1)

    def __call__(self, params: Any, states: Any, goals: Any, wanted: Any = None) -> tuple[Any, Any]:
        """The unclipped means, and the depths."""
        readout = Readout(_mean, gaussian_kl, params["head"], wanted=wanted)
        latent, depth = self.trunk(params["trunk"], self.tokens(params["tokenizer"], states, goals), readout)
        return _mean(params["head"], latent, None)[0], depth
