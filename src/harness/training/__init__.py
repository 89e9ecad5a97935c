"""What trainers share: a supervised process, the budget, curves, checkpoints and submission."""

from harness.training.job import TrainingJob
from harness.training.learner import Learner
from harness.training.settings import TrainerSettings
from harness.training.trainer import Trainer

__all__ = ["Learner", "Trainer", "TrainerSettings", "TrainingJob"]
