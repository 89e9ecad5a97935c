"""The looped actor as an agent."""

from typing import Any

from harness import Box, InputError, Learner, Problem, RunSettings, TrainingJob

from ..training import JaxTrainer
from .model.options import HALTING_OPTIONS, check_options
from .panels import PANELS
from .settings import LoopedActorSettings, PlaySettings


def _algorithm(settings: LoopedActorSettings, problem: Problem[Any]) -> str:
    """Return the algorithm's name, or refuse a problem that does not suit it."""
    has_jax_form = type(problem).batched is not Problem.batched
    name = problem.settings.name
    if settings.algorithm == "ppo" and not has_jax_form:
        raise InputError(f"PPO needs a problem with a JAX form, and {name} has none. Leave agent.algorithm out.")
    if settings.algorithm == "imitation" and not (has_jax_form and type(problem).labels is not Problem.labels):
        raise InputError(f"imitation needs a solver's labels, and {name} has none. Leave agent.algorithm out.")
    if settings.algorithm != "auto":
        return settings.algorithm
    if not has_jax_form and type(problem).play_data is Problem.play_data:
        raise InputError(
            f"looped_actor needs a problem with a JAX form or with recorded play, and {name} has neither. "
            "Choose another problem or agent."
        )
    return "ppo" if has_jax_form else "gciql"


def _check_offline(settings: LoopedActorSettings, problem: Problem[Any]) -> None:
    name = problem.settings.name
    if settings.init_from or settings.network.core == "conv":
        unused = "init_from" if settings.init_from else "network.core"
        raise InputError(f"agent.{unused} is for PPO and imitation, and {name} is learned from play. Leave it out.")
    if type(problem).play_data is Problem.play_data:
        raise InputError(f"this algorithm learns from recorded play, and {name} has none. Use problem=ogbench.")
    space = problem.action_space()
    if not isinstance(space, Box) or set(space.low) != {-1} or set(space.high) != {1}:
        raise InputError(
            f"this algorithm's actions are lists of numbers from -1 to 1, and {name}'s are not. Use problem=ogbench."
        )
    if settings.goal_features == "oracle" and problem.goal_features() is None:
        raise InputError(f"{name} does not say which numbers its goals are about. Leave agent.goal_features out.")
    if settings.arm != "looped" and not settings.loops_offline:
        raise InputError("agent.arm does nothing where every actor is an MLP. Leave it out.")


class LoopedActor(JaxTrainer[LoopedActorSettings]):
    """Trains a network that loops until its policy settles: on games by PPO or imitation, or on recorded play."""

    settings_class = LoopedActorSettings
    panels = PANELS

    @classmethod
    def check(cls, settings: LoopedActorSettings, run: RunSettings) -> None:
        super().check(settings, run)
        unused = run.controller.options.keys() & set(HALTING_OPTIONS)
        for problem in cls.problems(run):
            is_on_a_grid = _algorithm(settings, problem) in ("ppo", "imitation")
            if not is_on_a_grid:
                _check_offline(settings, problem)
                if not settings.loops_offline and unused:
                    raise InputError(f"an MLP does not halt. Leave controller.options.{min(unused)} out.")
            elif settings.goal_features == "oracle":
                raise InputError("agent.goal_features is for learning from recorded play. Leave it out.")
            elif problem.is_noisy and run.controller.options.get("search", settings.play.search):
                raise InputError("a search plans as if there were no noise, and this task has some. Leave search out.")
            # The controller would refuse these too, but only after all the training.
            try:
                check_options(run.controller.options, PlaySettings.model_fields if is_on_a_grid else ["greedy"])
            except ValueError as error:
                raise InputError(str(error)) from error
        if settings.arm != "looped" and unused:
            raise InputError(f"the arm {settings.arm} does not halt. Leave controller.options.{min(unused)} out.")

    @classmethod
    def learner(cls, job: TrainingJob[LoopedActorSettings]) -> Learner:
        algorithm = _algorithm(job.settings, job.problem)
        if algorithm == "gciql":
            from .gciql import GciqlLearner

            return GciqlLearner(job)
        if algorithm == "hierarchical":
            from .hierarchical import HierarchicalLearner

            return HierarchicalLearner(job)
        if (rules := job.problem.batched()) is None:
            raise InputError(f"the task {job.problem.task!r} has no JAX form, which this needs. Choose another task.")
        if algorithm == "imitation":
            from .imitation import ImitationLearner

            return ImitationLearner(job, rules)
        from .ppo import PpoLearner

        return PpoLearner(job, rules)
