"""DQN: the value of a move is its reward, and the discounted value of the best move after it."""

from typing import Any, TypeVar

import jax

from agents.sequence_learners.method import Kept, Method, Metrics, Model
from agents.sequence_learners.model.networks import Shape
from agents.sequence_learners.model.repeats import RepeatPolicy, SkipPolicy
from agents.sequence_learners.replay import Entry, Stretches
from agents.sequence_learners.settings import DqnSettings

S = TypeVar("S", bound=DqnSettings)


def chosen(values: Any, choice: Any) -> Any:
    return (values * jax.nn.one_hot(choice, values.shape[-1])).sum(-1)


class DqnMethod(Method[S]):
    policy: RepeatPolicy | SkipPolicy

    def __init__(self, settings: S, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.policy = RepeatPolicy(shape, (1,))

    def keep(self, move: Stretches, runs: Stretches) -> Kept:
        return {"choices": (move.entries, move.length == 1)}

    def targets(self, model: Model, batch: Entry) -> Any:
        values = self.policy.values(model.target, batch.following)
        if not self.settings.double:
            return self.target_of(batch, values.max(-1))
        return self.target_of(batch, chosen(values, self.policy.values(model.online, batch.following).argmax(-1)))

    def learn(self, model: Model, batches: dict[str, Entry], key: Any, step: Any) -> tuple[Model, Metrics]:
        batch = batches["choices"]

        def values(params: Any) -> Any:
            return chosen(self.policy.values(params, batch.seen), batch.choice)

        online, moments, loss = self.regress(values, self.targets(model, batch), model.online, model.moments, step)
        target = self.follow(model.target, online, step, self.settings.target)
        return Model(online, target, moments), {"loss/value": loss}
