from dataclasses import replace
from typing import Any

from world_model.model_state import ICE, LAMP, MOVES, State, begin, lamps_of

RESET = 0
DIRECTIONS = {1: (-1, 0), 2: (1, 0), 3: (0, -1), 4: (0, 1)}


def step(state: State, action: Any) -> State:
    state = replace(state, milestones=(), is_first=False)
    if action == RESET:
        return begin(state.is_ice, state.level if state.moves < MOVES[state.level] else 0)
    if state.status != "NOT_FINISHED":
        return state
    state = replace(_slide(state, action) if state.is_ice else _click(state, action["data"]), moves=state.moves - 1)
    has_fallen = state.is_ice and ICE[state.level][state.skater] == "o"
    if state.marks or has_fallen:
        return replace(state, status="GAME_OVER", milestones=("game over",)) if has_fallen or not state.moves else state
    completed = f"level completed ({state.level + 1}/{len(MOVES)})"
    if state.level + 1 == len(MOVES):
        return replace(state, status="WIN", milestones=(completed, "game won"))
    return replace(begin(state.is_ice, state.level + 1), milestones=(completed,))


def _slide(state: State, action: int) -> State:
    ice, cell, gems, (down, right) = ICE[state.level], state.skater, state.marks, DIRECTIONS[action]
    while ice[cell] != "o" and (ahead := (cell[0] + down, cell[1] + right)) in ice:
        cell, gems = ahead, gems - {ahead}
    return replace(state, skater=cell, marks=gems)


def _click(state: State, at: dict[str, int]) -> State:
    lamps = lamps_of(state.level)
    for (row, column), (top, left) in lamps.items():
        if 0 <= at["y"] - top < LAMP and 0 <= at["x"] - left < LAMP:
            switched = {(y, x) for y, x in lamps if abs(y - row) + abs(x - column) <= 1}
            return replace(state, marks=state.marks ^ switched)
    return state
