"""The parts of the first message that vanilla and cwm share, word for word."""

import json

from harness import Json, Task
from protocols import wording
from protocols.vanilla.settings import VanillaSettings

RUN = "python framework/commands.py"


def goal(task: Task, settings: VanillaSettings, steps_left: int) -> str:
    if task.has_one_start:
        aim = "Solve it in as few real actions as you can. Your result in the live game is your score."
        aim += f" This episode has {steps_left} steps left."
    else:
        aim = (
            "When the task ends, **the last controller that you ran** is scored on up to "
            f"{task.settings.controller.n_episodes} test starts, so make your last one general. "
            f"There it has {task.settings.controller.seconds_per_episode:g} s of CPU time and {task.step_limit} steps "
            "an episode. The real actions that you spend are reported beside the score."
        )
    starts = "a new start" if settings.vary_starts and not task.has_one_start else "the same start"
    return f"""\
# Task

Learn the game below from recorded experience. You cannot play it yourself: you write controllers, and the framework
runs them. {aim}

{wording.game(task)}

An observation is a dict with `frame`, `reward` (None at the start), `is_done`, `available_actions` and `info`. Each
episode has {starts}. The framework also ends one at its step limit, which no observation shows: only
`data_api.summary()` has `steps_left`."""


def controller(task: Task, settings: VanillaSettings, receives: str) -> str:
    execution, most = settings.execution, settings.max_actions_per_RunController
    if task.settings.problem.lifecycle == "multi_instance":
        lifecycle = "Each call plays an episode of its own, from its start."
    else:
        own, command = [*task.problem.reset_actions], f"`{RUN} ResetEnvironment`"
        reset = f"Only its own actions {own} reset it." if own else f"{command} begins a new episode, for one action."
        lifecycle = f"Each call goes on with the one live game. {reset}"
    return f"""\
## Controllers

`controller.py` begins with a docstring that states your experiment, and defines `get_controller()`. Its result has
`is_done(x)`, which is asked before each action, `act(x)`, which returns the action, and if you like
`objective_reached(x)`. `x` is {receives}. To play a list, return
`ExplorationControllerFromListActions(actions)`, from `framework.action_list_controller`.
What a controller prints is in the reply.

`{RUN} RunController` copies that file and the Python files that it imports, and runs a
new controller in a sandbox with no workspace, data files, recorded data or network. {lifecycle}
A call has {f"{most} actions, " if most else ""}{execution.max_seconds_per_RunController:g} s of CPU time \
({execution.max_seconds_per_call:g} s for one callback) and {execution.max_memory_mb} MB."""


def data(task: Task) -> str:
    picture = (
        "\n- `save_image(path, observation_id=)` writes a PNG" if getattr(task.settings.agent, "vision", 0) else ""
    )
    return f"""\
## Recorded experience

Every real step is recorded. `from framework import data_api` reads them, at no cost; its source has the details.

- `summary()`, `list_episodes()`, `list_observation_ids()`, `list_transition_ids()`
- `load_observations(ids)`, `load_transitions(ids)`; `ids` may be a range as commands print it, such as "[1:4, 8]"
- `load_history(episode_id)` gives an episode's observations and actions{picture}"""


def ending(task: Task, settings: VanillaSettings, *, ends_when_solved: bool, may_exit: bool) -> str:
    lines = ["The current folder is your workspace, and the only place where files last. There is no network."]
    lines += ["Run each command once at most in a tool call."] if settings.one_command_per_tool_call else []
    lines += ["The task ends when the game is solved."] if ends_when_solved else []
    lines += [f"When you can do no better: `{RUN} ExitTask`."] if may_exit else []
    if left := task.budget.left_in_words():
        lines.append(f"The task ends when any of these runs out: {left}. `{RUN} Left` tells what is left.")
    return "## How to work\n\n" + " ".join(lines)


def first_observation(observation: Json) -> str:
    return f"## The first observation\n\n```json\n{json.dumps(observation)}\n```"
