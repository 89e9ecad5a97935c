"""Complete the first level."""

from typing import Any

from world_model.model_state import State, lamps_of


def achieved(state: State) -> bool:
    return bool(state.level)


def actions(state: State) -> list[Any]:
    if state.status != "NOT_FINISHED":
        return []
    clicks = [{"action": 6, "data": {"x": left, "y": top}} for top, left in lamps_of(state.level).values()]
    return [1, 2, 3, 4] if state.is_ice else clicks


def key(state: State) -> Any:
    return state.level, state.marks, state.skater
