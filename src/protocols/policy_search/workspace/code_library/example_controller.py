"""The simplest controller there is."""

from typing import Any

from code_library.base_controller import BaseController


class ExampleController(BaseController):
    def act(self, obs: Any) -> Any:
        return obs.available_actions[0]
