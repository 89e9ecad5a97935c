"""Plans, and what a policy that makes them offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp

from .networks import Seen, Shape

MOVES = 4
"""Up, down, left and right."""
END = MOVES
TOKENS = MOVES + 1


class Plan(NamedTuple):
    moves: Any
    """At least one, then `END` in every slot that is left."""
    choice: Any
    """The same in the policy's own terms, which its values are learned in."""

    @property
    def length(self) -> Any:
        return (self.moves != END).sum(-1)


def repeated(move: Any, count: Any, slots: int) -> Any:
    return jnp.where(jnp.arange(slots) < count[..., None], move[..., None], END)


@dataclass(frozen=True)
class Policy(ABC):
    """Its fields are plain data, which an exported controller keeps as JSON. Its methods take batches."""

    shape: Shape

    @abstractmethod
    def init(self, key: Any, seen: Seen) -> Any:
        """New weights."""

    @abstractmethod
    def explore(self, params: Any, seen: Seen, key: Any, epsilon: Any) -> Plan:
        """As it acts in training."""

    def play(self, params: Any, seen: Seen, key: Any, greedy: bool, epsilon: float) -> Plan:
        """As it acts in validation and when it is scored."""
        return self.explore(params, seen, key, 0.0 if greedy else epsilon)
