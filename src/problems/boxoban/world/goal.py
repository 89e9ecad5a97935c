"""Push boxes onto goals: all of them, or as many as a short search can."""

from world_model.model_state import State


def achieved(state: State) -> bool:
    return bool(state.boxes == state.boxes & state.goals)


def utility(state: State) -> float:
    return float((state.boxes & state.goals).bit_count() / state.boxes.bit_count())


def key(state: State) -> tuple[int, int]:
    return state.boxes, state.player
