"""The base of agents that train a model."""

import subprocess
import sys
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from harness import extras, plugins
from harness.agent import Agent
from harness.errors import InputError, PlayfieldError
from harness.problem import Problem
from harness.running.session import Session, workplace_of
from harness.settings import PluginSettings, RunSettings
from harness.training import tracking
from harness.training.delivery import Delivery
from harness.training.job import TrainingJob
from harness.training.learner import Learner
from harness.training.process import environment_without_key
from harness.training.settings import TrainerSettings
from harness.training.supervisor import Supervisor

if TYPE_CHECKING:
    from harness.training.baseline import Baseline

S = TypeVar("S", bound=TrainerSettings)

_SECONDS_TO_COUNT_GPUS = 300


@cache  # A sweep checks every job before it starts the first.
def _count_gpus(code: str) -> int:
    command, variables = [sys.executable, "-P", "-c", code], environment_without_key({})
    try:
        done = subprocess.run(command, env=variables, capture_output=True, timeout=_SECONDS_TO_COUNT_GPUS)
        return int(done.stdout.split()[-1])
    except (subprocess.TimeoutExpired, ValueError, IndexError):
        return 0


class Trainer(Agent[S]):
    """An agent whose work is a `Learner`, run in a process of its own that has no key and only `train` starts."""

    settings_class: ClassVar[type[PluginSettings]] = TrainerSettings
    gpu_counter: ClassVar[str] = "print(0)"
    """Python code that prints how many GPUs its library can use. It runs in a process of its own."""

    def __init__(self, settings: S, session: Session) -> None:
        super().__init__(settings, session)
        self._delivery, self._has_failed, self._steps = Delivery(session), False, 0
        session.describe(kind="trainer")
        workplace_of(session).task.submissions.links_large_files = True  # Its workspace is only ever replaced whole.

    @classmethod
    @abstractmethod
    def learner(cls, job: TrainingJob[S]) -> Learner:
        """Called in the trainer's process. Import the learning library here."""

    @classmethod
    def environment(cls, settings: S) -> Mapping[str, str]:
        """Variables for the trainer's process, such as those that choose its devices."""
        return {}

    @classmethod
    def baseline(cls, settings: S, run: RunSettings) -> "Baseline":
        """Its own code as a recipe, for a protocol in which an agent improves on it."""
        raise InputError(f"the trainer {settings.name} has no recipe. Choose one that has.")

    @staticmethod
    def problems(run: RunSettings) -> list[Problem[Any]]:
        """The run's problem, once for each task, for `check`."""
        return [plugins.load("problem", run.problem.name)(run.problem, task) for task in run.problem.tasks]

    @classmethod
    def check(cls, settings: S, run: RunSettings) -> None:
        if settings.wandb and (lack := extras.missing(tracking.EXTRA)):
            raise InputError(f"agent.wandb {lack}")
        wanted = settings.devices or 1
        if run.dry_run or settings.device == "cpu" or (settings.device == "auto" and wanted == 1):
            return
        if not (found := _count_gpus(cls.gpu_counter)):
            raise InputError(
                "these settings need a GPU, and none was found. On a machine that has one, install a GPU build of its "
                "library that suits the driver (for JAX, `make install-cuda`); or set agent.device=cpu."
            )
        if found < wanted:
            raise InputError(f"agent.devices={wanted}, and only {found} GPUs were found. Lower it, or set it to null.")

    def turn(self, message: str) -> bool:
        self._has_failed = True
        self._delivery.check_protocol()
        with closing(Supervisor(self.settings, self.session, self._delivery)) as supervisor:
            self.session.stop(supervisor.train(self.environment(self.settings)))
        self._has_failed, self._steps = False, supervisor.steps
        return False

    def close(self) -> None:
        reason = self.session.stop_reason()
        if self._has_failed or reason in (None, "interrupted", "loop_crash"):
            return
        exported, submitted = self._delivery.exported, self._delivery.submitted
        if not (scored := submitted or exported):  # Scoring the workspace would pass this off as a score of zero.
            raise PlayfieldError(f"the trainer was stopped ({reason}) before it had a controller. Give it more time.")
        if reason != "agent_done" and not scored["updates"]:
            self.session.describe(caveat="it was stopped before its first update, so the controller is untrained")
        elif exported and scored != exported:
            self.session.describe(
                caveat=f"the last submission is from step {scored['steps']:,}; the workspace has {exported['steps']:,}"
            )
        elif scored["steps"] < self._steps:
            self.session.describe(
                caveat=f"it was stopped at step {self._steps:,}, and was last saved at step {scored['steps']:,}"
            )
