"""A problem's rules as pure array functions, for trainers that compile their whole loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any


class BatchedRules(ABC):
    """The JAX form of a problem whose actions are the integers below `n_actions`.

    A state is a pytree of arrays. Every method but `stack` takes one state, and is meant for `jax.vmap`
    and `jax.jit`. The trainer owns the step limit and resets, and gets its starts from the session,
    which serves `train` only.
    """

    n_actions: int

    @abstractmethod
    def stack(self, starts: Sequence[Any]) -> Any:
        """The first states of some starts, along a leading axis."""

    @abstractmethod
    def step(self, state: Any, action: Any, rng: Any) -> tuple[Any, Any, Any, Any]:
        """The next state, the reward, whether it is over and whether solved. `rng` is a JAX key, for noise."""

    @abstractmethod
    def frame(self, state: Any) -> Any:
        """What the plain game gives as `frame`, as an integer array."""

    @abstractmethod
    def legal(self, state: Any) -> Any:
        """A mask of `available_actions`."""
