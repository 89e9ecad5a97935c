"""Makes the package's environments, with the changes that repeatable episodes need."""

import sys
import threading
import warnings
from functools import cached_property, partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from problems.ogbench.tasks import ACTION_SIZE, Task

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", module="glfw")  # It complains where there is no screen, and none is used.
    from ogbench.manipspace.envs import scene_env

# The scene prints when it puts back a cube that flew off, and standard output is for results.
scene_env.print = partial(print, file=sys.stderr)

_building = threading.Lock()  # dm_control's model parser has global state.


class _SeededGoals:
    """A reset settles its goal with random actions, from a space that the package makes anew, unseeded, each time."""

    @cached_property
    def action_space(self) -> Any:
        return gymnasium.spaces.Box(-1.0, 1.0, (ACTION_SIZE,))

    def reset(self, *, seed: int, options: dict[str, int] | None = None) -> Any:
        self.action_space.seed(seed)
        return super().reset(seed=seed, options=options)  # type: ignore[misc]


def make_environment(task: Task, **options: Any) -> Any:
    spec = gymnasium.spec(f"{task.package_name}-v0")
    original = load_env_creator(spec.entry_point)
    with _building:
        environment = type(original.__name__, (_SeededGoals, original), {})(**spec.kwargs, **options)
        # The first reset compiles the model and takes another path than later ones, so no episode gets it.
        environment.reset(seed=0, options={"task_id": 1})
    return environment
