from typing import Any

from world_model.model_state import State


def get_initial_state(obs: dict[str, Any]) -> State:
    frame = obs["frame"]
    codes = [code for row in frame for code in row]

    def cells(*wanted: int) -> int:
        return sum(1 << cell for cell, code in enumerate(codes) if code in wanted)

    return State(len(frame[0]), len(frame), cells(0), cells(2, 3, 6), cells(3, 4), cells(5, 6).bit_length() - 1)
