from functools import lru_cache
from typing import Any

from world_model.model_state import State


@lru_cache(maxsize=64)
def _ground(width: int, height: int, walls: int, goals: int) -> list[list[int]]:
    codes = [0 if walls >> cell & 1 else 1 + (goals >> cell & 1) for cell in range(width * height)]
    return [codes[row * width : (row + 1) * width] for row in range(height)]


def render(state: State) -> dict[str, Any]:
    frame = [row.copy() for row in _ground(state.width, state.height, state.walls, state.goals)]
    boxes = state.boxes
    while boxes:
        cell = boxes.bit_length() - 1
        boxes ^= 1 << cell
        frame[cell // state.width][cell % state.width] = 4 - (state.goals >> cell & 1)
    frame[state.player // state.width][state.player % state.width] = 5 + (state.goals >> state.player & 1)
    is_done = state.boxes == state.boxes & state.goals
    return {"frame": frame, "reward": state.reward, "is_done": is_done, "available_actions": [0, 1, 2, 3], "info": {}}
