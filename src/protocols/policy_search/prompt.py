"""The first message. Every fact in it comes from the problem or from the run's settings."""

import json
from contextlib import closing

from harness import Task
from protocols import wording


def write_prompt(task: Task, stop_when_solved: bool) -> str:
    sections = [_game(task), _controller(task), _workflow(task, stop_when_solved), _limits(task)]
    if task.settings.first_obs_in_prompt:
        episode = task.training_episode(seed=0)
        with closing(episode.game):
            observation = json.dumps(episode.observe())
        sections.append(f"## A first observation\n\nFrom `make_env(seed=0)`:\n\n```json\n{observation}\n```")
    return "\n\n".join(filter(None, sections))


def _game(task: Task) -> str:
    starts = "the one start that the game has" if task.has_one_start else "starts that you will not have seen"
    return f"""\
# Task

Write a controller, a Python program that plays the game below. Your score is the share of episodes
that it solves, on {starts}.

{wording.game(task)}

A scored episode ends after {task.step_limit} steps at the latest; `info["steps_left"]` counts down."""


def _controller(task: Task) -> str:
    settings = task.settings.controller
    return f"""\
## The controller

`solution.py` defines `get_controller()`, which returns an object with `act(obs)`.

- `obs` has `frame`, `reward` (None at the start), `is_done`, `available_actions` and `info` (with
  `steps_left`), as attributes and as keys. All are plain Python data.
- `act` returns an action, or `{{"plan": [action, ...]}}` to have several played before it is asked again.
- For a neural network, define `act_batch(observations)` instead, returning a list. Up to
  {settings.batch_size} episodes then play together, and `obs.episode` tells them apart.
- Each episode runs in a fresh process, with your files read-only, an empty temporary folder, no
  network and no `make_env`. It can import the libraries that you can.
- It has {settings.seconds_per_episode:g} s of CPU time an episode, {settings.seconds_to_load:g} s more \
for importing and `get_controller()`,
  {settings.memory_mb} MB of memory, and {settings.max_processes} processes and threads. \
An exception, an invalid action or a
  broken limit loses that episode."""


def _workflow(task: Task, stop_when_solved: bool) -> str:
    settings = task.settings.controller
    chosen = "your last submission" if settings.final == "last" else "your best submission"
    steps = [
        "Explore. `from framework.make_env import make_env` gives an environment on training starts, with "
        "`reset(seed=None)`, `step(action)` and `current()`, which each return one observation, and "
        "`steps(actions)`, which plays many at once. See `code_library/interactive_script_example.py`.",
        "Submit, as often as you like: `python framework/control.py SubmitSolution`. It copies the "
        f"workspace's ordinary files (no links or hidden folders, {settings.max_size_mb} MB in all), plays "
        f"{settings.n_valid_episodes} validation episodes, and prints the score with a few failures."
        + (" A submission that solves them all ends the task." if stop_when_solved else ""),
    ]
    if settings.exit_task_enabled:
        steps.append("When you can do no better: `python framework/control.py ExitTask`.")
    numbered = "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1))
    return f"""\
## How to work

The current folder is your workspace, and the only place where files last. There is no network.

{numbered}

When the task ends, {chosen} is scored once, on up to {settings.n_episodes} episodes. If you have
submitted nothing, `solution.py` is scored as it stands."""


def _limits(task: Task) -> str:
    left = task.budget.left_in_words()
    ask = "`python framework/control.py Left` tells what is left."
    return f"## Limits\n\nThe task ends when any of these runs out: {left}. {ask}" if left else ""
