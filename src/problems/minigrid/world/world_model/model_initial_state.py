from typing import Any

from world_model.model_state import AGENT, DOOR, KEY, LOCKED, State


def get_initial_state(obs: dict[str, Any]) -> State:
    image = obs["frame"]["image"]
    places = {cell[0]: (x, y) for x, column in enumerate(image) for y, cell in enumerate(column)}
    return State(len(image), places[DOOR], LOCKED, places[KEY], places[AGENT], obs["frame"]["direction"])
