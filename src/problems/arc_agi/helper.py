"""The actions of an ARC-AGI-3 game."""

RESET = 0
ACTION1 = 1
ACTION2 = 2
ACTION3 = 3
ACTION4 = 4
ACTION5 = 5
ACTION6 = 6
ACTION7 = 7


def complex_action(x: int, y: int) -> dict[str, object]:
    """A click (ACTION6) on column `x` and row `y` of the grid."""
    return {"action": ACTION6, "data": {"x": x, "y": y}}
