"""The goal-conditioned policies for state vectors: the looped actor, a plain MLP, and a hierarchy of two of them.

Each maps observations and goals, both [B, O], to a vector and a depth for each row. O is the size of an observation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .core import Params, rms_norm
from .halting import Readout, gaussian_kl
from .networks import EMBEDDING_STD, Trunk

_init_head = nn.initializers.variance_scaling(0.01, "fan_avg", "uniform")


def goal_inputs(obs: Array, goal: Array, state_scale: float | None) -> tuple[Array, ...]:
    """Return what a network reads. With a `state_scale`, that includes how far each number is from the goal's.

    Under a small scale a network relies on those distances first. What it learns in one state then holds in others.
    """
    return (obs, goal) if state_scale is None else (state_scale * obs, state_scale * goal, abs(goal - obs) - 1)


def _action_mean(head: Params, latent: Array, context: None) -> tuple[Array, None]:
    return rms_norm(latent[:, 0]) @ head["kernel"] + head["bias"], None


@dataclass(frozen=True)
class GoalActor:
    """A goal-conditioned Gaussian policy whose standard deviation is 1."""

    trunk: Trunk
    paired: bool
    """Whether each number of the observation shares a token with the same number of the goal."""
    observation_size: int
    action_size: int
    state_scale: float | None = None
    """See `goal_inputs`. It needs `paired`."""

    def init(self, key: Array) -> Params:
        n_inputs = len(goal_inputs(jnp.zeros(()), jnp.zeros(()), self.state_scale))
        width, keys = self.trunk.shape.width, jax.random.split(key, 6)
        init_embedding = nn.initializers.normal(EMBEDDING_STD)
        tokenizer = {
            "kernel": nn.initializers.glorot_uniform()(keys[0], (n_inputs if self.paired else 1, width)),
            "bias": jnp.zeros(width),
            "positions": init_embedding(keys[1], (self.observation_size, width)),
            "readout": init_embedding(keys[2], (width,)),
        }
        if not self.paired:
            tokenizer["roles"] = init_embedding(keys[3], (2, width))  # Tells the observation from the goal.
        head = {"kernel": _init_head(keys[4], (width, self.action_size)), "bias": jnp.zeros(self.action_size)}
        return {"tokenizer": tokenizer, "trunk": self.trunk.init(keys[5]), "head": head}

    def tokenize(self, tokenizer: Params, obs: Array, goal: Array) -> Array:
        """Return the readout token, followed by the pairs or by the observation's numbers and then the goal's."""

        def embed(*vectors: Array) -> Array:
            return jnp.stack(vectors, -1) @ tokenizer["kernel"] + tokenizer["bias"] + tokenizer["positions"]

        if self.paired:
            tokens = [embed(*goal_inputs(obs, goal, self.state_scale))]
        else:
            tokens = [embed(obs) + tokenizer["roles"][0], embed(goal) + tokenizer["roles"][1]]
        readout = jnp.broadcast_to(tokenizer["readout"], (len(obs), 1, self.trunk.shape.width))
        return jnp.concatenate([readout, *tokens], axis=1)

    def __call__(self, params: Params, obs: Array, goal: Array, row_mask: Array | None = None) -> tuple[Array, Array]:
        """Map observations and goals, both [B, observation_size], to unclipped means [B, A] and depths [B]."""
        readout = Readout(_action_mean, gaussian_kl, params["head"], row_mask=row_mask)
        latent, depth = self.trunk(params["trunk"], self.tokenize(params["tokenizer"], obs, goal), readout)
        return _action_mean(params["head"], latent, None)[0], depth


class _Mlp(nn.Module):
    hidden: Sequence[int]
    n_outputs: int

    @nn.compact
    def __call__(self, inputs: Sequence[Array]) -> Array:
        x = jnp.concatenate(inputs, -1)
        for size in self.hidden:
            x = nn.gelu(nn.Dense(size, kernel_init=nn.initializers.glorot_uniform())(x))
        return nn.Dense(self.n_outputs, kernel_init=_init_head)(x)


@dataclass(frozen=True)
class MlpActor:
    """OGBench's own actor, with the interface of `GoalActor`. Its depth is always 1."""

    hidden: Sequence[int]
    observation_size: int
    action_size: int
    state_scale: float | None = None

    def init(self, key: Array) -> Params:
        zeros = jnp.zeros(self.observation_size)
        inputs = goal_inputs(zeros, zeros, self.state_scale)
        params: Params = _Mlp(self.hidden, self.action_size).init(key, inputs)["params"]
        return params

    def __call__(self, params: Params, obs: Array, goal: Array, row_mask: Array | None = None) -> tuple[Array, Array]:
        inputs = goal_inputs(obs, goal, self.state_scale)
        means = _Mlp(self.hidden, self.action_size).apply({"params": params}, inputs)
        return jnp.asarray(means), jnp.ones(len(obs), jnp.int32)


Actor = GoalActor | MlpActor


@dataclass(frozen=True)
class Hierarchy:
    """A high level chooses the next subgoal, and a low level gives the next few actions towards it.

    The high level reads only the F numbers that goals are about. It gives a logit for each of K kinds of event, and
    the value that each of the F should have afterwards.
    """

    high: Actor
    low: Actor
    features: Sequence[int]
    """The indices of the F numbers in an observation."""
    kinds: Sequence[Sequence[bool]]
    """Which of them each kind of event changes, [K, F]."""

    def init(self, key: Array) -> Params:
        high_key, low_key = jax.random.split(key)
        return {"high": self.high.init(high_key), "low": self.low.init(low_key)}

    def features_of(self, obs: Array) -> Array:
        return obs[..., np.array(self.features)]

    def propose(
        self, high: Params, features: Array, goal_features: Array, row_mask: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Return the high level's logits [B, K], its values of the features [B, F], and its depths [B]."""
        outputs, depth = self.high(high, features, goal_features, row_mask)
        return outputs[:, : len(self.kinds)], outputs[:, len(self.kinds) :], depth

    def subgoal(self, obs: Array, kind: Array, values: Array) -> Array:
        """Return the observation with the features that this kind of event changes set to `values`."""
        changed = jnp.where(jnp.array(self.kinds)[kind], values, self.features_of(obs))
        return obs.at[:, np.array(self.features)].set(changed)

    def __call__(self, params: Params, obs: Array, goal: Array, row_mask: Array | None = None) -> tuple[Array, Array]:
        """Return the next few actions in one row, and the depth of the deeper level."""
        features, goal_features = self.features_of(obs), self.features_of(goal)
        logits, values, high_depth = self.propose(params["high"], features, goal_features, row_mask)
        actions, low_depth = self.low(params["low"], obs, self.subgoal(obs, logits.argmax(-1), values), row_mask)
        return actions, jnp.maximum(high_depth, low_depth)
