"""The policies that repeat one move: those of DQN, DAR and TempoRL."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from .networks import FirstLayer, Head, Network, Seen, Shape, Trunk
from .plans import MOVES, Plan, Policy, repeated


def epsilon_greedy(values: Any, draws: Any, epsilon: Any) -> Any:
    """`draws` has two uniform numbers for each row of values."""
    return jnp.where(draws[0] < epsilon, (draws[1] * values.shape[-1]).astype(jnp.int32), values.argmax(-1))


@dataclass(frozen=True)
class RepeatPolicy(Policy):
    """One value for each pair of a move and a length. With the one length 1, this is DQN."""

    lengths: Sequence[int]

    @property
    def _network(self) -> Network:
        return Network(self.shape, MOVES * len(self.lengths))

    def init(self, key: Any, seen: Seen) -> Any:
        return self._network.init(key, seen)["params"]

    def values(self, params: Any, seen: Seen) -> Any:
        return self._network.apply({"params": params}, seen)

    def explore(self, params: Any, seen: Seen, key: Any, epsilon: Any) -> Plan:
        choice = epsilon_greedy(self.values(params, seen), jax.random.uniform(key, (2, len(seen.agent))), epsilon)
        move, entry = jnp.divmod(choice, len(self.lengths))
        return Plan(repeated(move, jnp.array(self.lengths)[entry], max(self.lengths)), choice)


class SkipNetwork(nn.Module):
    shape: Shape
    skips: int
    skip: str
    action_features: int
    action_encoding: str

    def setup(self) -> None:
        shape = self.shape
        self.trunk, self.first, self.move_head = Trunk(shape), FirstLayer(shape), Head(shape, MOVES)
        self.action = nn.Dense(self.action_features)
        self.skip_head = (Head if self.skip == "shared" else Network)(shape, self.skips)

    def __call__(self, seen: Seen) -> Any:
        return self.skip_values(seen, self.values(seen).argmax(-1))

    def values(self, seen: Seen) -> Any:
        if self.skip == "input":
            return self._given(seen, jnp.zeros_like(seen.agent))
        return self.move_head(self.first(seen, self.trunk(seen)))

    def skip_values(self, seen: Seen, move: Any) -> Any:
        """Of playing the move once, twice and so on."""
        if self.skip == "input":
            values = self._given(seen, jnp.arange(self.skips)[:, None])
            return (values * nn.one_hot(move, MOVES)).sum(-1).T
        action = self.action(nn.one_hot(move, MOVES) if self.action_encoding == "one_hot" else 1.0 * move[:, None])
        if self.skip == "separate":
            return self.skip_head(seen, action)
        return self.skip_head(jnp.concatenate([self.first(seen, self.trunk(seen)), action], -1))

    def skip_value(self, seen: Seen, move: Any, skip: Any) -> Any:
        if self.skip == "input":
            return (self._given(seen, skip) * nn.one_hot(move, MOVES)).sum(-1)
        return (self.skip_values(seen, move) * nn.one_hot(skip, self.skips)).sum(-1)

    def _given(self, seen: Seen, skip: Any) -> Any:
        return self.move_head(self.first(seen, self.trunk(seen), nn.one_hot(skip, self.skips)))


@dataclass(frozen=True)
class SkipPolicy(Policy):
    """A move, then how many more times to play it."""

    skips: int
    skip: str
    action_features: int
    action_encoding: str

    @property
    def _network(self) -> SkipNetwork:
        return SkipNetwork(self.shape, self.skips, self.skip, self.action_features, self.action_encoding)

    def init(self, key: Any, seen: Seen) -> Any:
        return self._network.init(key, seen)["params"]

    def values(self, params: Any, seen: Seen) -> Any:
        return self._network.apply({"params": params}, seen, method="values")

    def skip_value(self, params: Any, seen: Seen, move: Any, skip: Any) -> Any:
        return self._network.apply({"params": params}, seen, move, skip, method="skip_value")

    def explore(self, params: Any, seen: Seen, key: Any, epsilon: Any) -> Plan:
        for_move, for_skip = jax.random.uniform(key, (2, 2, len(seen.agent)))
        move = epsilon_greedy(self.values(params, seen), for_move, epsilon)
        skip_values = self._network.apply({"params": params}, seen, move, method="skip_values")
        return Plan(repeated(move, epsilon_greedy(skip_values, for_skip, epsilon) + 1, self.skips), move)
