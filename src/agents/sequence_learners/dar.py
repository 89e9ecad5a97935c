"""DAR: DQN whose actions are pairs of a move and a count."""

from agents.sequence_learners.dqn import DqnMethod
from agents.sequence_learners.method import Kept
from agents.sequence_learners.model.networks import Shape
from agents.sequence_learners.model.repeats import RepeatPolicy
from agents.sequence_learners.replay import Stretches
from agents.sequence_learners.settings import DarSettings


class DarMethod(DqnMethod[DarSettings]):
    def __init__(self, settings: DarSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.policy = RepeatPolicy(shape, settings.lengths)

    def keep(self, move: Stretches, runs: Stretches) -> Kept:
        if self.settings.learn_from == "moves":
            return super().keep(move, runs)
        # What the step limit cut short says nothing of the whole repeat.
        return {"choices": (runs.entries, (runs.first == 0) & runs.is_last & ~runs.is_cut_short)}
