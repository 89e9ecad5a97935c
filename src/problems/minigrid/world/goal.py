"""Reach the goal square."""

from typing import Any

from world_model.model_state import State
from world_model.model_transition import FORWARD, LEFT, PICKUP, RIGHT, TOGGLE


def achieved(state: State) -> bool:
    return bool(state.agent == state.goal)


def actions(state: State) -> list[int]:
    return [LEFT, RIGHT, FORWARD, PICKUP, TOGGLE]


def key(state: State) -> Any:
    return state.agent, state.facing, state.key, state.lock
