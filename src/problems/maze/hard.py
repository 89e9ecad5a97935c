"""The hard task: across a large new layout, seen through a window, with few steps to spare.

The goal is always opposite the start. A controller that finds this out needs skill, and little luck.
"""

from collections.abc import Callable
from random import Random

from problems.maze.layouts import canonical, obstacles
from problems.maze.paths import Floor, Start, level_of

SIDE, WALL_PERCENT, CORNER = 40, 25, 3
LEVELS = range(66, 91)
STEPS_PER_LEVEL = 1.25
SETTINGS = {
    "view": "LOCAL_VIEW",
    "view_radius": 3,
    "start_level": LEVELS[0],
    "max_level": LEVELS[-1],
    "max_steps": int(STEPS_PER_LEVEL * LEVELS[-1]),
}
RULES = (
    f"The maze has {SIDE} by {SIDE} cells, with its frame. The start is within {CORNER} rows and columns of a corner "
    f"of the frame, and the goal likewise of the opposite one. You have {STEPS_PER_LEVEL} steps for each move of the "
    "shortest path, rounded down."
)


def draw(rng: Random, wanted: Callable[[bytes], bool]) -> Start | None:
    def opposite_ends() -> tuple[int, int]:
        near, far = 1 + int(rng.random() * CORNER), SIDE - 2 - int(rng.random() * CORNER)
        return (near, far) if rng.random() < 0.5 else (far, near)

    floor = Floor(obstacles(SIDE, WALL_PERCENT, rng))
    if not wanted(canonical(floor.layout)):
        return None
    ends = list(zip(opposite_ends(), opposite_ends(), strict=True))
    if any(floor.layout[row][column] == "#" for row, column in ends):
        return None
    start, goal = map(floor.cell, ends)
    return floor.pair(start, goal) if floor.within(start, LEVELS) >> goal & 1 else None


def steps_allowed(start: Start) -> int:
    return int(STEPS_PER_LEVEL * level_of(start))
