from dataclasses import dataclass


@dataclass(frozen=True)
class State:
    """A cell is `row * width + column`. A set of cells is a number with a bit for each, which is small."""

    width: int
    height: int
    walls: int
    goals: int
    boxes: int
    player: int
    reward: float | None = None
