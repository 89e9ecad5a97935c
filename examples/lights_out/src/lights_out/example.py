"""Tries each way of pressing the top row. The rest follows: press below every light that is still on."""

from typing import Any


def chase(frame: list[list[int]], top_presses: int) -> list[int] | None:
    side, plan = len(frame), []
    lit = {(y, x) for y, line in enumerate(frame) for x, on in enumerate(line) if on}
    for y in range(side):
        for x in range(side):
            if (y - 1, x) in lit if y else top_presses >> x & 1:
                plan.append(y * side + x)
                near = ((y, x), (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1))
                lit ^= {cell for cell in near if min(cell) >= 0 and max(cell) < side}
    return None if lit else plan


class Controller:
    def act(self, obs: Any) -> dict[str, list[int]]:
        plans = (chase(obs.frame, presses) for presses in range(1 << len(obs.frame)))
        return {"plan": min(filter(None, plans), key=len)}


def get_controller() -> Controller:
    return Controller()
