"""TempoRL: DQN picks the move, and a skip head, trained on every stretch of a repeat, picks how long to keep to it."""

from typing import Any

import jax.numpy as jnp

from agents.sequence_learners.dqn import DqnMethod
from agents.sequence_learners.method import Kept, Metrics, Model
from agents.sequence_learners.model.networks import Shape
from agents.sequence_learners.model.repeats import SkipPolicy
from agents.sequence_learners.replay import Entry, Stretches
from agents.sequence_learners.settings import TempoRlSettings


class TempoRlMethod(DqnMethod[TempoRlSettings]):
    policy: SkipPolicy
    losses = ("loss/value", "loss/skip")

    def __init__(self, settings: TempoRlSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.policy = SkipPolicy(
            shape, settings.max_repeat, settings.skip, settings.action_features, settings.action_encoding
        )

    def keep(self, move: Stretches, runs: Stretches) -> Kept:
        skips = runs.entries._replace(choice=jnp.stack([runs.entries.choice, runs.length - 1], -1))
        return super().keep(move, runs) | {"skips": (skips, runs.length >= 1)}

    def learn(self, model: Model, batches: dict[str, Entry], key: Any, step: Any) -> tuple[Model, Metrics]:
        batch = batches["skips"]

        def values(params: Any) -> Any:
            return self.policy.skip_value(params, batch.seen, *batch.choice.T)

        online, moments, loss = self.regress(values, self.targets(model, batch), model.online, model.moments, step)
        model, metrics = super().learn(Model(online, model.target, moments), batches, key, step)
        return model, metrics | {"loss/skip": loss}
