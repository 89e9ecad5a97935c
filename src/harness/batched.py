"""A problem's rules as pure array functions, for trainers that compile their whole loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import ModuleType
from typing import Any


class BatchedRules(ABC):
    """The JAX form of a problem whose actions are the integers below `n_actions`.

    A state is a pytree of arrays. Every method but `stack` takes one state, and is meant for `jax.vmap`
    and `jax.jit`. The trainer owns the step limit and resets, and gets its starts from the session,
    which serves `train` only.
    """

    n_actions: int
    actions_per_cell: int = 0
    """Set it if each action names a cell of the frame, as `actions_per_cell * (columns * row + column) + k`."""
    planes: ModuleType | None = None
    """A module whose `planes(frame)` gives a network's input: a JAX array of rows, columns and planes.

    Its source is copied into exported controllers, so it may import only libraries. Without it, each code that
    frames hold gets a plane.
    """
    agent_plane: int | None = None
    """Which of those planes marks the one cell that the agent is in, if there is such a cell."""
    goal_plane: int | None = None
    """Which marks the one cell that the agent must reach, if there is such a cell. It may be out of view."""
    wall_plane: int | None = None
    """Which marks the cells that no move enters."""
    has_fixed_walls: bool = False
    """Whether that plane is the same in every frame of the task, so that a network can do without it."""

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

    def potential(self, state: Any) -> Any:
        """How promising a state is, in units of reward. A trainer may shape its rewards with it."""
        return 0.0
