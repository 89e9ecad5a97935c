"""The looped actor as an agent."""

from typing import Any

from agents.looped_actor.gciql.settings import check_gciql
from agents.looped_actor.model.options import HALTING_OPTIONS, checked
from agents.looped_actor.panels import PANELS
from agents.looped_actor.settings import LoopedActorSettings, PlaySettings
from agents.training import JaxTrainer
from harness import InputError, Learner, Problem, RunSettings, TrainingJob


def _algorithm(settings: LoopedActorSettings, problem: Problem[Any]) -> str:
    has_jax_form = type(problem).batched is not Problem.batched
    name = problem.settings.name
    if settings.algorithm == "ppo" and not has_jax_form:
        raise InputError(f"PPO needs a problem with a JAX form, and {name} has none. Leave agent.algorithm out.")
    if settings.algorithm != "auto":
        return settings.algorithm
    if not has_jax_form and type(problem).play_data is Problem.play_data:
        raise InputError(
            f"looped_actor needs a problem with a JAX form or with recorded play, and {name} has neither. "
            "Choose another problem or agent."
        )
    return "ppo" if has_jax_form else "gciql"


class LoopedActor(JaxTrainer[LoopedActorSettings]):
    """Trains a transformer that loops until its policy settles: by PPO on games, by GCIQL on recorded play."""

    settings_class = LoopedActorSettings
    panels = PANELS

    @classmethod
    def check(cls, settings: LoopedActorSettings, run: RunSettings) -> None:
        super().check(settings, run)
        for problem in cls.problems(run):
            is_ppo = _algorithm(settings, problem) == "ppo"
            if not is_ppo:
                check_gciql(settings.gciql, problem)
            # The controller would refuse these too, but only after all the training.
            try:
                checked(run.controller.options, PlaySettings.model_fields if is_ppo else ["greedy"])
            except ValueError as error:
                raise InputError(str(error)) from error
        if settings.arm != "looped" and (idle := run.controller.options.keys() & set(HALTING_OPTIONS)):
            raise InputError(f"the arm {settings.arm} does not halt. Leave controller.options.{min(idle)} out.")

    @classmethod
    def learner(cls, job: TrainingJob[LoopedActorSettings]) -> Learner:
        if _algorithm(job.settings, job.problem) == "gciql":
            from agents.looped_actor.gciql.learner import Gciql

            return Gciql(job)
        from agents.looped_actor.ppo.learner import Ppo

        if (rules := job.problem.batched()) is None:
            raise InputError(f"the task {job.problem.task!r} has no JAX form, which PPO needs. Choose another task.")
        return Ppo(job, rules)
