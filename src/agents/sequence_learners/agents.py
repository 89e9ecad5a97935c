"""The four learners as agents."""

from pathlib import Path
from typing import TypeVar

from agents.sequence_learners.gps_settings import GpsSettings
from agents.sequence_learners.model.options import checked
from agents.sequence_learners.settings import DarSettings, DqnSettings, SequenceSettings, TempoRlSettings
from agents.training import JaxTrainer
from harness import Discrete, InputError, Learner, Problem, RunSettings, TrainingJob

S = TypeVar("S", bound=SequenceSettings)


class SequenceTrainer(JaxTrainer[S]):
    @classmethod
    def check(cls, settings: S, run: RunSettings) -> None:
        super().check(settings, run)
        for problem in cls.problems(run):
            if type(problem).batched is Problem.batched or problem.action_space() != Discrete(4):
                raise InputError(
                    f"{settings.name} needs a grid with four moves and a JAX form, which {run.problem.name} is not. "
                    "Set problem=maze."
                )
        # The controller would refuse these too, but only after all the training.
        try:
            checked(settings.play.model_dump(), run.controller.options, getattr(run.problem, "view", None))
        except ValueError as error:
            raise InputError(str(error)) from error


class Dqn(SequenceTrainer[DqnSettings]):
    """Deep Q-learning on a maze: one move for each decision."""

    settings_class = DqnSettings

    @classmethod
    def learner(cls, job: TrainingJob[DqnSettings]) -> Learner:
        from agents.sequence_learners.dqn import DqnMethod
        from agents.sequence_learners.learner import SequenceLearner

        return SequenceLearner(job, DqnMethod)


class Dar(SequenceTrainer[DarSettings]):
    """Dynamic action repetition on a maze: Q-learning over pairs of a move and a count."""

    settings_class = DarSettings

    @classmethod
    def learner(cls, job: TrainingJob[DarSettings]) -> Learner:
        from agents.sequence_learners.dar import DarMethod
        from agents.sequence_learners.learner import SequenceLearner

        return SequenceLearner(job, DarMethod)


class TempoRl(SequenceTrainer[TempoRlSettings]):
    """TempoRL on a maze: one head picks a move, and another how often to play it."""

    settings_class = TempoRlSettings

    @classmethod
    def learner(cls, job: TrainingJob[TempoRlSettings]) -> Learner:
        from agents.sequence_learners.learner import SequenceLearner
        from agents.sequence_learners.temporl import TempoRlMethod

        return SequenceLearner(job, TempoRlMethod)


class Gps(SequenceTrainer[GpsSettings]):
    """Generative Proto-Sequence on a maze: an actor's latent is decoded into a plan, which a critic values."""

    settings_class = GpsSettings

    @classmethod
    def check(cls, settings: GpsSettings, run: RunSettings) -> None:
        super().check(settings, run)
        if (file := settings.decoder.file) and not Path(file).is_file():
            raise InputError(f"agent.decoder.file: {file} is not a file. Give a GPS controller's weights.safetensors.")

    @classmethod
    def learner(cls, job: TrainingJob[GpsSettings]) -> Learner:
        from agents.sequence_learners.gps import GpsMethod
        from agents.sequence_learners.learner import SequenceLearner

        return SequenceLearner(job, GpsMethod)
