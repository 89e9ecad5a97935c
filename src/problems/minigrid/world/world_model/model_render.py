from typing import Any

from world_model.model_state import AGENT, DOOR, EMPTY, GOAL, GREEN, GREY, KEY, WALL, YELLOW, State

MISSION = "use the key to open the door and then get to the goal"


def render(state: State) -> dict[str, Any]:
    side = range(state.size)
    image = [[[WALL, GREY, 0] if state.is_wall((x, y)) else [EMPTY, 0, 0] for y in side] for x in side]
    things = [(state.goal, [GOAL, GREEN, 0]), (state.door, [DOOR, YELLOW, state.lock]), (state.key, [KEY, YELLOW, 0])]
    for place, cell in (*things, (state.agent, [AGENT, 0, state.facing])):
        if place:
            image[place[0]][place[1]] = cell
    is_done = state.agent == state.goal
    reward = 1 - 0.9 * state.steps / (10 * state.size**2) if is_done else 0.0
    return {
        "frame": {"image": image, "direction": state.facing, "mission": MISSION},
        "reward": reward if state.steps else None,
        "is_done": is_done,
        "available_actions": list(range(7)),
        "info": {"available_actions": list(range(7))},
    }
