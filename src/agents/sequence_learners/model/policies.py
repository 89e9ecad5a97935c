"""The policies, which answer an observation with a plan of moves: that of DQN and DAR, TempoRL's, and GPS's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from .networks import HE_INIT, FirstLayer, Head, Network, NetworkSpec, Obs, Params, Trunk

N_MOVES = 4
"""The moves are up, down, left and right."""
END = N_MOVES
"""The token that ends a plan, and pads it."""
N_TOKENS = N_MOVES + 1
_DOWN = 1


class Plan(NamedTuple):
    moves: Array  # [B, S], at least one move and then `END` in every slot that is left
    action: Array  # The same decision in the policy's own action space, over which its Q function is learned.

    @property
    def length(self) -> Array:
        return (self.moves != END).sum(-1)


@dataclass(frozen=True)
class Policy(ABC):
    """A policy without its weights. Its fields are plain data, which an exported controller stores as JSON."""

    spec: NetworkSpec

    @abstractmethod
    def init(self, key: Array, obs: Obs) -> Params:
        """Return freshly initialised weights for observations of this shape."""

    @abstractmethod
    def explore(self, params: Params, obs: Obs, key: Array, epsilon: Array | float) -> Plan:
        """Act as in training, where a decision is random with the probability `epsilon`."""

    def act(self, params: Params, obs: Obs, key: Array, greedy: bool, epsilon: float) -> Plan:
        """Act as in validation and scoring."""
        return self.explore(params, obs, key, 0.0 if greedy else epsilon)


# DQN, DAR and TempoRL, whose plans repeat one move.


def _repeat(move: Array, count: Array, slots: int) -> Array:
    return jnp.where(jnp.arange(slots) < count[..., None], move[..., None], END)


def _epsilon_greedy(q: Array, uniforms: Array, epsilon: Array | float) -> Array:
    """Choose from Q values [B, actions]. `uniforms` [2, B] decides whether to explore, and with which action."""
    return jnp.where(uniforms[0] < epsilon, (uniforms[1] * q.shape[-1]).astype(jnp.int32), q.argmax(-1))


@dataclass(frozen=True)
class RepeatPolicy(Policy):
    """DAR's policy, whose actions are pairs of a move and a length. With the single length 1, it is DQN's."""

    lengths: Sequence[int]

    @property
    def _network(self) -> Network:
        return Network(self.spec, N_MOVES * len(self.lengths))

    def init(self, key: Array, obs: Obs) -> Params:
        params: Params = self._network.init(key, obs)["params"]
        return params

    def q_values(self, params: Params, obs: Obs) -> Array:
        """Return the value of each action, as [B, actions]."""
        return self._network.apply({"params": params}, obs)

    def explore(self, params: Params, obs: Obs, key: Array, epsilon: Array | float) -> Plan:
        action = _epsilon_greedy(self.q_values(params, obs), jax.random.uniform(key, (2, len(obs.agent))), epsilon)
        move, length_index = jnp.divmod(action, len(self.lengths))
        return Plan(_repeat(move, jnp.array(self.lengths)[length_index], max(self.lengths)), action)


class SkipNetwork(nn.Module):
    """TempoRL's Q(s, a) and its skip values Q(s, j | a). The skip j means that the move is played j + 1 times."""

    spec: NetworkSpec
    n_skips: int
    architecture: str
    """The architecture is `shared`, `separate` or `input`, as the setting `skip` explains."""
    action_features: int
    action_encoding: str

    def setup(self) -> None:
        spec = self.spec
        self.trunk, self.first, self.move_head = Trunk(spec), FirstLayer(spec), Head(spec, N_MOVES)
        self.action = nn.Dense(self.action_features)
        self.skip_head = (Head if self.architecture == "shared" else Network)(spec, self.n_skips)

    def __call__(self, obs: Obs) -> Array:
        """Use every layer, so that `init` makes all the weights."""
        return self.skip_q_values(obs, self.q_values(obs).argmax(-1))

    def q_values(self, obs: Obs) -> Array:
        """Return the value of each move, as [B, moves]."""
        if self.architecture == "input":
            return self._q_values_given_skip(obs, jnp.zeros_like(obs.agent))
        return self.move_head(self.first(obs, self.trunk(obs)))

    def skip_q_values(self, obs: Obs, move: Array) -> Array:
        """Return the value of each skip of the move, as [B, skips]."""
        if self.architecture == "input":
            q = self._q_values_given_skip(obs, jnp.arange(self.n_skips)[:, None])  # [skips, B, moves]
            return (q * nn.one_hot(move, N_MOVES)).sum(-1).T
        action = self.action(nn.one_hot(move, N_MOVES) if self.action_encoding == "one_hot" else 1.0 * move[:, None])
        if self.architecture == "separate":
            return self.skip_head(obs, action)
        return self.skip_head(jnp.concatenate([self.first(obs, self.trunk(obs)), action], -1))

    def skip_q(self, obs: Obs, move: Array, skip: Array) -> Array:
        """Return the value of one skip of the move, as [B]."""
        if self.architecture == "input":
            return (self._q_values_given_skip(obs, skip) * nn.one_hot(move, N_MOVES)).sum(-1)
        return (self.skip_q_values(obs, move) * nn.one_hot(skip, self.n_skips)).sum(-1)

    def _q_values_given_skip(self, obs: Obs, skip: Array) -> Array:
        return self.move_head(self.first(obs, self.trunk(obs), nn.one_hot(skip, self.n_skips)))


@dataclass(frozen=True)
class SkipPolicy(Policy):
    """TempoRL's policy, which chooses a move and then how many more times to play it."""

    n_skips: int
    architecture: str
    action_features: int
    action_encoding: str

    @property
    def _network(self) -> SkipNetwork:
        return SkipNetwork(self.spec, self.n_skips, self.architecture, self.action_features, self.action_encoding)

    def init(self, key: Array, obs: Obs) -> Params:
        params: Params = self._network.init(key, obs)["params"]
        return params

    def q_values(self, params: Params, obs: Obs) -> Array:
        return self._network.apply({"params": params}, obs, method=SkipNetwork.q_values)

    def skip_q(self, params: Params, obs: Obs, move: Array, skip: Array) -> Array:
        return self._network.apply({"params": params}, obs, move, skip, method=SkipNetwork.skip_q)

    def explore(self, params: Params, obs: Obs, key: Array, epsilon: Array | float) -> Plan:
        move_uniforms, skip_uniforms = jax.random.uniform(key, (2, 2, len(obs.agent)))
        move = _epsilon_greedy(self.q_values(params, obs), move_uniforms, epsilon)
        skip_q_values = self._network.apply({"params": params}, obs, move, method=SkipNetwork.skip_q_values)
        skip = _epsilon_greedy(skip_q_values, skip_uniforms, epsilon)
        return Plan(_repeat(move, skip + 1, self.n_skips), move)


# GPS, whose plans are decoded from a latent vector.


def simple_sequences(slots: int) -> NDArray[np.int32]:
    """Return every padded sequence that is straight or has one right angle. The VAE and exploration use these."""
    straight = [[move] * length for move in range(N_MOVES) for length in range(1, slots + 1)]
    turning = [
        first + second
        for first in straight
        for second in straight
        if first[0] // 2 != second[0] // 2 and len(first) + len(second) <= slots
    ]
    return np.array([moves + [END] * (slots - len(moves)) for moves in straight + turning], np.int32)


def layer_norm(x: Array) -> Array:
    return nn.standardize(x, epsilon=1e-5, algorithm="stable")


def vae_layer(width: int, x: Array) -> Array:
    return nn.leaky_relu(layer_norm(nn.Dense(width, kernel_init=HE_INIT)(x)), 0.2)


class Decoder(nn.Module):
    """Maps latents [..., Z] to the logits of each slot's token, [..., S, tokens]."""

    slots: int
    hidden: Sequence[int]
    normalises_logits: bool

    @nn.compact
    def __call__(self, latent: Array) -> Array:
        x = latent
        for width in self.hidden:
            x = vae_layer(width, x)
        logits = nn.Dense(self.slots * N_TOKENS, kernel_init=HE_INIT)(x)
        return (layer_norm(logits) if self.normalises_logits else logits).reshape(*x.shape[:-1], -1, N_TOKENS)


class Actor(nn.Module):
    """Maps observations to a latent for each head, [K, B, Z]. The paper calls such a latent a proto-sequence."""

    spec: NetworkSpec
    heads: int
    latent: int

    @nn.compact
    def __call__(self, obs: Obs) -> Array:
        spec, features = self.spec, Trunk(self.spec)(obs)
        return jnp.stack([Head(spec, self.latent)(FirstLayer(spec)(obs, features)) for _ in range(self.heads)])


def pad_after_end(tokens: Array) -> Array:
    """Put `END` in every slot after the first that has it. This multiplies one-hot tokens, so it has a gradient."""
    previous_is_move = jnp.concatenate([jnp.ones_like(tokens[..., :1, END]), 1 - tokens[..., :-1, END]], -1)
    is_in_plan = jnp.cumprod(previous_is_move, -1)[..., None]
    return is_in_plan * tokens + (1 - is_in_plan) * nn.one_hot(END, N_TOKENS)


def tokens_to_plan(tokens: Array) -> Plan:
    """Return the plan of the moves before the first `END`. If there are none it moves down once, as published."""
    moves = jnp.where(jnp.cumsum(tokens == END, -1) > 0, END, tokens)
    return Plan(moves.at[..., 0].set(jnp.where(moves[..., 0] == END, _DOWN, moves[..., 0])), tokens)


class Proposal(NamedTuple):
    latent: Array  # [K, B, Z]
    tokens: Array  # [K, B, S, tokens], one-hot or nearly so, with a straight-through gradient


@dataclass(frozen=True)
class GpsPolicy(Policy):
    """GPS's actor, decoder and critic. `GpsSettings` explains the fields."""

    slots: int
    latent: int
    hidden: Sequence[int]
    normalises_logits: bool
    sampling: str
    temperature: float
    end_token: str
    heads: int
    head_sampling: float
    encoding: str
    softmax_temperature: float
    critic_has_position_codes: bool

    @property
    def decoder(self) -> Decoder:
        return Decoder(self.slots, self.hidden, self.normalises_logits)

    @property
    def _actor(self) -> Actor:
        return Actor(self.spec, self.heads, self.latent)

    @property
    def _critic(self) -> Network:
        spec = self.spec if self.critic_has_position_codes else replace(self.spec, position_codes=0)
        return Network(spec, N_TOKENS if self.encoding == "dueling" else 1)

    def init(self, key: Array, obs: Obs) -> Params:
        actor_key, critic_key, decoder_key = jax.random.split(key, 3)
        plans = self._encode_for_critic(jnp.zeros((len(obs.agent), self.slots, N_TOKENS)))
        return {
            "actor": self._actor.init(actor_key, obs)["params"],
            "critic": self._critic.init(critic_key, obs, plans)["params"],
            "decoder": self.decoder.init(decoder_key, jnp.zeros((1, self.latent)))["params"],
        }

    def propose(self, params: Params, obs: Obs, key: Array | None) -> Proposal:
        """Decode a plan from each head of the actor."""
        latent = self._actor.apply({"params": params["actor"]}, obs)
        return Proposal(latent, self.sample_tokens(self.decoder.apply({"params": params["decoder"]}, latent), key))

    def sample_tokens(self, logits: Array, key: Array | None) -> Array:
        """Choose each slot's token by straight-through Gumbel-softmax. Without a key, it is the likeliest token."""
        if key is not None and self.sampling == "gumbel":
            logits = logits + jax.random.gumbel(key, logits.shape)
        if self.end_token == "corrected":  # A plan may not begin with `END`.
            logits = logits + np.where(np.arange(self.slots * N_TOKENS).reshape(-1, N_TOKENS) == END, -1e9, 0)
        if self.encoding == "softmax":
            tokens = nn.softmax(logits / self.softmax_temperature)
        else:
            soft = (nn.softmax if self.sampling == "gumbel" else nn.sigmoid)(logits / self.temperature)
            tokens = nn.one_hot(logits.argmax(-1), N_TOKENS) + (soft - jax.lax.stop_gradient(soft))
        if self.end_token == "corrected":
            return pad_after_end(tokens)
        # As published, an `END` in the first slot is replaced by the second slot's token.
        first, second = tokens[..., 0, :], tokens[..., 1, :]
        return tokens.at[..., 0, :].set(jnp.where(first.argmax(-1, keepdims=True) == END, second, first))

    def q(self, params: Params, obs: Obs, tokens: Array) -> Array:
        """Return the critic's values of one-hot plans, as [B], or as [K, B] if the plans have an axis of heads."""
        outputs = self._critic.apply({"params": params["critic"]}, obs, self._encode_for_critic(tokens))
        if self.encoding != "dueling":
            return outputs[..., 0]
        # The output of `END` is what all first moves share.
        return outputs[..., END] + (outputs * tokens[..., 0, :])[..., :END].sum(-1)

    def explore(self, params: Params, obs: Obs, key: Array, epsilon: Array | float) -> Plan:
        plan_key, explore_key = jax.random.split(key)
        whether, which = jax.random.uniform(explore_key, (2, len(obs.agent)))
        sequences = jnp.asarray(simple_sequences(self.slots))
        random_tokens = sequences[(which * len(sequences)).astype(jnp.int32)]
        own_tokens = self._best_head(params, obs, plan_key, self.head_sampling)
        return tokens_to_plan(jnp.where(whether[:, None] < epsilon, random_tokens, own_tokens))

    def act(self, params: Params, obs: Obs, key: Array, greedy: bool, epsilon: float) -> Plan:
        return tokens_to_plan(replace(self, sampling="gumbel")._best_head(params, obs, None if greedy else key, 0.0))

    def _best_head(self, params: Params, obs: Obs, key: Array | None, head_sampling: float) -> Array:
        """Return the tokens [B, S] of the head with the highest Q, or at the rate `head_sampling` of a sampled one."""
        tokens = self.propose(params, obs, key).tokens
        if self.heads == 1:
            return tokens[0].argmax(-1)
        q = self.q(params, obs, tokens)
        head = q.argmax(0)
        if head_sampling:
            whether_key, which_key = jax.random.split(jax.random.fold_in(key, 1))
            is_sampled = jax.random.bernoulli(whether_key, head_sampling, head.shape)
            head = jnp.where(is_sampled, jax.random.categorical(which_key, q, axis=0), head)
        return tokens.argmax(-1)[head, jnp.arange(len(head))]

    def _encode_for_critic(self, tokens: Array) -> Array:
        if self.encoding == "integers":
            return (tokens * jnp.arange(N_TOKENS)).sum(-1)
        return tokens.reshape(*tokens.shape[:-2], -1)
