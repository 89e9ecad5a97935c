from itertools import product
from typing import Any

from world_model.model_state import ICE, LAMP, MOVES, State, lamps_of

BACKGROUND, WALL, FROZEN, HOLE, GEM, SKATER, BAR, ON, OFF = 5, 3, 10, 5, 11, 8, 14, 12, 3


def render(state: State) -> dict[str, Any]:
    grid = [[BACKGROUND] * 64 for _ in range(64)]

    def fill(top: int, left: int, height: int, width: int, colour: int) -> None:
        for row in grid[top : top + height]:
            row[left : left + width] = [colour] * width

    if state.is_ice:
        for y, x in product(range(10), repeat=2):
            fill(6 * y, 2 + 6 * x, 6, 6, {None: WALL, "o": HOLE}.get(ICE[state.level].get((y, x)), FROZEN))
        for (y, x), colour in (dict.fromkeys(state.marks, GEM) | {state.skater: SKATER}).items():
            fill(6 * y + 1, 6 * x + 3, 4, 4, colour)
    else:
        for lamp, (top, left) in lamps_of(state.level).items():
            fill(top, left, LAMP, LAMP, ON if lamp in state.marks else OFF)
    fill(62, 2, 2, 2 * state.moves, BAR)

    is_won = state.status == "WIN"
    playable: list[Any] = [1, 2, 3, 4] if state.is_ice else [{"action": 6, "data": {"x": 32, "y": 32}}]
    info = {"state": state.status, "levels_completed": state.level + is_won, "win_levels": len(MOVES)}
    return {
        "frame": [grid],
        "reward": None if state.is_first else float(is_won),
        "is_done": is_won,
        "available_actions": playable if state.status == "NOT_FINISHED" else [0],
        "info": info | {"available_actions": [1, 2, 3, 4] if state.is_ice else [6], "milestones": [*state.milestones]},
    }
