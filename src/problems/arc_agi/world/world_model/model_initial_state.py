from dataclasses import replace
from typing import Any

from world_model.model_state import State, begin


def get_initial_state(obs: dict[str, Any]) -> State:
    return replace(begin(obs["info"]["available_actions"] != [6], 0), is_first=True)
