"""What a learner adds to the shared loop, and the arithmetic that all of them use."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax

from agents.sequence_learners.model.networks import Seen, Shape
from agents.sequence_learners.model.plans import Policy
from agents.sequence_learners.replay import Entry, Stretches
from agents.sequence_learners.settings import SequenceSettings, TargetSettings
from harness import Json, TrainingJob

S = TypeVar("S", bound=SequenceSettings)
Kept = dict[str, tuple[Entry, Any]]
"""For each replay, by name: some entries, and which of them it takes."""
Metrics = dict[str, Any]


class Model(NamedTuple):
    online: Any
    target: Any
    moments: Any
    """Adam's."""


class Method(ABC, Generic[S]):
    policy: Policy
    losses: tuple[str, ...] = ("loss/value",)
    """The names of what `learn` reports."""

    def __init__(self, settings: S, shape: Shape) -> None:
        self.settings = settings

    @abstractmethod
    def keep(self, move: Stretches, runs: Stretches) -> Kept:
        """What goes into the replays after a step of one game."""

    @abstractmethod
    def learn(self, model: Model, batches: dict[str, Entry], key: Any, step: Any) -> tuple[Model, Metrics]:
        """One update, from a batch of each replay. `step` is a multiple of `update_every`."""

    def prepare(self, job: TrainingJob[S]) -> dict[str, Json]:
        """Work to do before the first model is made. Return what `run.json` should say of it."""
        return {}

    def new_model(self, key: Any, seen: Seen) -> Model:
        params = self.policy.init(key, seen)
        return Model(params, params, optax.scale_by_adam().init(params))

    def evaluated(self, model: Model) -> Any:
        return model.online if self.settings.evaluate == "online" else model.target

    def target_of(self, batch: Entry, following_value: Any) -> Any:
        if (least := self.settings.least_value) is not None:
            following_value = following_value.clip(least, 1)
        return batch.reward + batch.carry * following_value

    def regress(
        self, values_of: Callable[[Any], Any], targets: Any, params: Any, moments: Any, step: Any
    ) -> tuple[Any, Any, Any]:
        """A step of the values towards their targets. Return the weights, the moments and the loss."""
        measure = optax.squared_error if self.settings.loss == "mse" else optax.huber_loss
        loss, gradient = jax.value_and_grad(lambda params: measure(values_of(params), targets).mean())(params)
        return *self.descend(params, gradient, moments, step, self.settings.learning_rate, self.settings.l2), loss

    def descend(self, params: Any, gradient: Any, moments: Any, step: Any, rate: float, l2: float) -> tuple[Any, Any]:
        settings = self.settings
        if most := settings.clip_gradient:
            gradient = jax.tree.map(lambda part: part.clip(-most, most), gradient)
        if l2:
            gradient = optax.tree.add_scale(gradient, l2, params)
        direction, moments = optax.scale_by_adam().update(gradient, moments)
        left = 1 - (step - settings.update_every) / max(1, settings.steps) if settings.anneal else 1
        return optax.tree.add_scale(params, -rate * left, direction), moments

    def follow(self, target: Any, online: Any, step: Any, how: TargetSettings) -> Any:
        """Make the moves of a target network that fell due since the last update."""
        due = step // how.every - (step - self.settings.update_every) // how.every
        return optax.incremental_update(online, target, 1 - jnp.float32(1 - how.rate) ** due)


def falling(first: float, last: float, steps: float, step: Any) -> Any:
    """A straight line from `first` to `last`, where it stays."""
    return first + (last - first) * jnp.minimum(step / max(steps, 1), 1)
