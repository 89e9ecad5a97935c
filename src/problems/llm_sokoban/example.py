"""Reads the board from the last message, searches for a solution, and gives it as a plan of replies."""

import re
from typing import Any

from code_library.sokoban_search import Search

SYMBOLS = "#_O√XPS"  # In the order of the search's cell codes.
MOVE_NAMES = ("Up", "Down", "Left", "Right")


class Controller:
    def act(self, obs: Any) -> dict[str, list[str]]:
        rows = re.findall(f"^[{SYMBOLS}]+$", obs["frame"][-1]["content"], re.MULTILINE)
        info = obs["info"]
        per_turn = info["moves_per_turn"]
        budget = min(info["moves_left"], info["steps_left"] * per_turn)
        moves = Search([[SYMBOLS.index(symbol) for symbol in row] for row in rows]).solve(budget) or [0] * budget
        thought = "<think>I searched for a solution.</think>" if info["prefill"] == "<think>" else ""
        turns = [moves[first : first + per_turn] for first in range(0, len(moves), per_turn)]
        return {
            "plan": [f"{thought}<answer>{' || '.join(MOVE_NAMES[move] for move in turn)}</answer>" for turn in turns]
        }


def get_controller() -> Controller:
    return Controller()
