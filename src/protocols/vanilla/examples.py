"""A problem's example controller, in the form that these protocols run."""

from harness import Files, Task

_CONTROLLER = '''\
"""Plays with the problem's example controller."""

import example
from framework.observation import Obs
{imports}

class Controller:
    def __init__(self):
        self.example, self.steps_left = example.get_controller(), {steps} + 1

    def is_done(self, x):
        self.steps_left -= 1
        return False

    def act(self, x):
        obs = {observation}
        return self.example.act(Obs(obs, info=obs["info"] | {{"steps_left": max(1, self.steps_left)}}))


get_controller = Controller
'''


def example_controller(task: Task, imports: str = "", observation: str = "x") -> Files:
    files = {"example.py" if name == "solution.py" else name: text for name, text in task.example_controller().items()}
    wrapper = _CONTROLLER.format(imports=imports, steps=task.step_limit, observation=observation)
    return files | {"controller.py": wrapper} if files else {}
