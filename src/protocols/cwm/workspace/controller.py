"""Say here what this experiment is for. This one plays the first available action, once."""

from typing import Any

from world_model.model_render import render


class Controller:
    def __init__(self) -> None:
        self.has_acted = False

    def is_done(self, state: Any) -> bool:
        return self.has_acted

    def act(self, state: Any) -> Any:
        self.has_acted = True
        return render(state)["available_actions"][0]


def get_controller() -> Controller:
    return Controller()
