"""Your controller. `get_controller()` is called once for each episode, in a fresh process."""

from typing import Any

from code_library.example_controller import ExampleController


def get_controller() -> Any:
    return ExampleController()
