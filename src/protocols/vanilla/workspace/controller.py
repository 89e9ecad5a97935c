"""Say here what this experiment is for. This one plays the first available action, once."""

from typing import Any


class Controller:
    def __init__(self) -> None:
        self.has_acted = False

    def is_done(self, obs: Any) -> bool:
        return self.has_acted

    def act(self, obs: Any) -> Any:
        self.has_acted = True
        return obs["available_actions"][0]


def get_controller() -> Controller:
    return Controller()
