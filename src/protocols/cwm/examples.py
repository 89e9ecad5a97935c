"""How the scripted agent plays cwm: a wrong model, a counterexample, the right model, a plan, and a win."""

from collections.abc import Callable

from harness import Files, InputError, Task, shell_writing
from protocols.vanilla.examples import example_controller
from protocols.vanilla.prompt import RUN

_TRANSITION = "world_model/model_transition.py"
_WRONG = 'def step(state, action):\n    """A first guess: nothing ever changes."""\n    return state\n'
_FOLLOW_THE_PLAN = '''\
"""Follows the plan."""

from framework.action_list_controller import ExplorationControllerFromListActions
from goal import achieved
from plans.plan_1 import ACTIONS


def get_controller():
    return ExplorationControllerFromListActions(ACTIONS, achieved)
'''
_LOOK = "python -c 'from framework import data_api; print(data_api.describe_diagnostic(1))'"
# Without the framework's planner, the same search runs in the workspace.
_PLAN_ALONE = """\
mkdir -p plans && python - > plans/plan_1.py <<'END'
from framework import data_api
from framework.patience import Patience
from framework.planner import Planner
from framework.world import World

observations, actions = data_api.load_history(data_api.summary()["episode_id"])
limits = {"seconds": 30, "cwm_calls": 10_000, "nodes": 10_000, "depth": 100}
world = World()
print("ACTIONS =", Planner(world, Patience(), limits, b"").plan(world.after(observations[0], actions))["actions"])
END"""


def example_commands(task: Task, has_planner: bool, ending: Callable[[Files], list[str]]) -> list[str]:
    if not (model := task.example_world_model()):
        problem = f"{task.settings.problem.name}'s task {task.problem.task}"
        raise InputError(f"{problem} has no example world model for the scripted agent. Set agent or agent.script.")
    update, run = f"{RUN} UpdateCodeWorldModel", f"{RUN} RunController"
    general = example_controller(task, "from world_model.model_render import render\n", "render(x)")
    return [
        f"{shell_writing({**model, _TRANSITION: _WRONG})}\n{update}",
        run,
        f"{update}\n{_LOOK}",
        f"{shell_writing({_TRANSITION: model[_TRANSITION]})}\n{update}",
        f"{RUN} PlanInCWM" if has_planner else _PLAN_ALONE,
        f"{shell_writing({'controller.py': _FOLLOW_THE_PLAN})}\n{run}",
        *ending(general),
    ]
