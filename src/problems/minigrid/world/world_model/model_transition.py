from dataclasses import replace
from typing import Any

from world_model.model_state import CLOSED, LOCKED, OPEN, State

LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE = range(6)
HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))


def step(state: State, action: int) -> State:
    ahead = state.agent[0] + HEADINGS[state.facing][0], state.agent[1] + HEADINGS[state.facing][1]
    is_clear = not state.is_wall(ahead) and ahead != state.key
    change: dict[str, Any] = {}
    if action in (LEFT, RIGHT):
        change["facing"] = (state.facing + (1 if action == RIGHT else -1)) % 4
    elif action == FORWARD and is_clear and (ahead != state.door or state.lock == OPEN):
        change["agent"] = ahead
    elif action == PICKUP and ahead == state.key:
        change["key"] = None
    elif action == DROP and state.key is None and is_clear and ahead not in (state.door, state.goal):
        change["key"] = ahead
    elif action == TOGGLE and ahead == state.door and (state.lock != LOCKED or state.key is None):
        change["lock"] = CLOSED if state.lock == OPEN else OPEN
    return replace(state, steps=state.steps + 1, **change)
