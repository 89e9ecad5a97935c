"""The policy of GPS: an actor's latent, decoded into a sequence of moves that a critic can value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from .networks import HE, FirstLayer, Head, Network, Seen, Shape, Trunk
from .plans import END, MOVES, TOKENS, Plan, Policy

_DOWN = 1


def corpus(slots: int) -> Any:
    """Every sequence that is straight, or has one turn at a right angle."""
    straight = [[move] * length for move in range(MOVES) for length in range(1, slots + 1)]
    turning = [
        first + second
        for first in straight
        for second in straight
        if first[0] // 2 != second[0] // 2 and len(first) + len(second) <= slots
    ]
    return np.array([moves + [END] * (slots - len(moves)) for moves in straight + turning], np.int32)


def normalised(values: Any) -> Any:
    return nn.standardize(values, epsilon=1e-5, algorithm="stable")


def vae_layer(width: int, values: Any) -> Any:
    return nn.leaky_relu(normalised(nn.Dense(width, kernel_init=HE)(values)), 0.2)


class Decoder(nn.Module):
    slots: int
    hidden: Sequence[int]
    normalises_logits: bool

    @nn.compact
    def __call__(self, latent: Any) -> Any:
        for width in self.hidden:
            latent = vae_layer(width, latent)
        logits = nn.Dense(self.slots * TOKENS, kernel_init=HE)(latent)
        return (normalised(logits) if self.normalises_logits else logits).reshape(*latent.shape[:-1], -1, TOKENS)


class Actor(nn.Module):
    shape: Shape
    heads: int
    latent: int

    @nn.compact
    def __call__(self, seen: Seen) -> Any:
        shape, features = self.shape, Trunk(self.shape)(seen)
        return jnp.stack([Head(shape, self.latent)(FirstLayer(shape)(seen, features)) for _ in range(self.heads)])


def padded(tokens: Any) -> Any:
    """One-hot tokens with `END` in every slot after the first that has it. A product, so length has a gradient."""
    before = jnp.concatenate([jnp.ones_like(tokens[..., :1, END]), 1 - tokens[..., :-1, END]], -1)
    goes_on = jnp.cumprod(before, -1)[..., None]
    return goes_on * tokens + (1 - goes_on) * nn.one_hot(END, TOKENS)


def plan_of(tokens: Any) -> Plan:
    """The moves before the first `END`. If there are none, it goes down once, as published."""
    moves = jnp.where(jnp.cumsum(tokens == END, -1) > 0, END, tokens)
    return Plan(moves.at[..., 0].set(jnp.where(moves[..., 0] == END, _DOWN, moves[..., 0])), tokens)


class Proposal(NamedTuple):
    """Each has an axis of heads, then the batch."""

    latent: Any
    tokens: Any
    """One-hot, or nearly so for the encoding `softmax`, with the gradient of a smooth choice."""


@dataclass(frozen=True)
class SequencePolicy(Policy):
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
        return Actor(self.shape, self.heads, self.latent)

    @property
    def _critic(self) -> Network:
        return Network(self.shape if self.critic_has_position_codes else replace(self.shape, position_codes=0), 1)

    def init(self, key: Any, seen: Seen) -> Any:
        for_actor, for_critic, for_decoder = jax.random.split(key, 3)
        plans = self._encoded(jnp.zeros((len(seen.agent), self.slots, TOKENS)))
        return {
            "actor": self._actor.init(for_actor, seen)["params"],
            "critic": self._critic.init(for_critic, seen, plans)["params"],
            "decoder": self.decoder.init(for_decoder, jnp.zeros((1, self.latent)))["params"],
        }

    def propose(self, params: Any, seen: Seen, key: Any | None) -> Proposal:
        """Without a key, each slot takes its likeliest token."""
        latent = self._actor.apply({"params": params["actor"]}, seen)
        return Proposal(latent, self.choose(self.decoder.apply({"params": params["decoder"]}, latent), key))

    def choose(self, logits: Any, key: Any | None) -> Any:
        if key is not None and self.sampling == "gumbel":
            logits = logits + jax.random.gumbel(key, logits.shape)
        if self.end_token == "corrected":
            logits = logits + np.where(np.arange(self.slots * TOKENS).reshape(-1, TOKENS) == END, -1e9, 0)
        if self.encoding == "softmax":
            tokens = nn.softmax(logits / self.softmax_temperature)
        else:
            smooth = (nn.softmax if self.sampling == "gumbel" else nn.sigmoid)(logits / self.temperature)
            tokens = nn.one_hot(logits.argmax(-1), TOKENS) + (smooth - jax.lax.stop_gradient(smooth))
        if self.end_token == "corrected":
            return padded(tokens)
        first, second = tokens[..., 0, :], tokens[..., 1, :]
        return tokens.at[..., 0, :].set(jnp.where(first.argmax(-1, keepdims=True) == END, second, first))

    def value(self, params: Any, seen: Seen, tokens: Any) -> Any:
        """Of one-hot plans, which may have an axis of heads before the batch."""
        return self._critic.apply({"params": params["critic"]}, seen, self._encoded(tokens))[..., 0]

    def explore(self, params: Any, seen: Seen, key: Any, epsilon: Any) -> Plan:
        for_plans, for_chance = jax.random.split(key)
        explores, which = jax.random.uniform(for_chance, (2, len(seen.agent)))
        known = jnp.asarray(corpus(self.slots))
        own = self._best(params, seen, for_plans, self.head_sampling)
        return plan_of(jnp.where(explores[:, None] < epsilon, known[(which * len(known)).astype(jnp.int32)], own))

    def play(self, params: Any, seen: Seen, key: Any, greedy: bool, epsilon: float) -> Plan:
        return plan_of(replace(self, sampling="gumbel")._best(params, seen, None if greedy else key, 0.0))

    def _best(self, params: Any, seen: Seen, key: Any | None, head_sampling: float) -> Any:
        tokens = self.propose(params, seen, key).tokens
        if self.heads == 1:
            return tokens[0].argmax(-1)
        values = self.value(params, seen, tokens)
        head = values.argmax(0)
        if head_sampling:
            whether, which = jax.random.split(jax.random.fold_in(key, 1))
            is_drawn = jax.random.bernoulli(whether, head_sampling, head.shape)
            head = jnp.where(is_drawn, jax.random.categorical(which, values, axis=0), head)
        return tokens.argmax(-1)[head, jnp.arange(len(head))]

    def _encoded(self, tokens: Any) -> Any:
        if self.encoding == "integers":
            return (tokens * jnp.arange(TOKENS)).sum(-1)
        return tokens.reshape(*tokens.shape[:-2], -1)
