"""The four tasks, and what the numbers of their observations mean. Nothing here needs MuJoCo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

GOALS = 5
ACTION_SIZE = 5
TOLERANCE = 0.04
"""How near to its goal a cube, the drawer or the window must be, in metres."""
STEP_METRES, STEP_RADIANS, STEP_SECONDS = 0.05, 0.3, 0.05
REACH = ((0.25, 0.6), (-0.35, 0.35), (0.02, 0.35))
CUBE_SIDE = 0.04

# An observation holds lengths shifted and scaled to about [-3, 3].
CENTRE = (0.425, 0.0, 0.0)
POSITION_SCALE, GRIP_SCALE, BUTTON_SCALE, DRAWER_SCALE, WINDOW_SCALE = 10, 3, 120, 18, 15
JOINT_NUMBERS, ARM_NUMBERS, CUBE_NUMBERS, BUTTON_NUMBERS, SLIDE_NUMBERS = 12, 19, 9, 4, 2

Point = tuple[float, float, float]
DRAWER_HANDLE: Point = (0.33, -0.26, 0.08)
WINDOW_HANDLE: Point = (0.286, 0.225, 0.237)
"""Where the handles are when the drawer and the window are shut."""


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    max_steps: int
    cubes: int = 0
    buttons: Sequence[Point] = ()
    """The top of each button."""
    has_furniture: bool = False
    """Whether there are a drawer and a window."""
    published_episodes: int = 1000
    stacking: tuple[float, float] = (0.5, 0.5)
    """The range of the chance, drawn for each episode of play, that a cube is put on another."""

    @property
    def package_name(self) -> str:
        return self.name.replace("_", "-")

    @property
    def observation_size(self) -> int:
        furniture = 2 * SLIDE_NUMBERS * self.has_furniture
        return ARM_NUMBERS + CUBE_NUMBERS * self.cubes + BUTTON_NUMBERS * len(self.buttons) + furniture


TASKS = {
    task.name: task
    for task in (
        Task("cube_double", 500, cubes=2, stacking=(0.0, 0.25)),
        Task("cube_triple", 1000, cubes=3, published_episodes=3000, stacking=(0.05, 0.35)),
        Task("puzzle_3x3", 500, buttons=[(x, y, 0.125) for x in (0.325, 0.425, 0.525) for y in (-0.1, 0.0, 0.1)]),
        Task("scene", 750, cubes=1, buttons=[(0.58, -0.05, 0.125), (0.58, 0.05, 0.125)], has_furniture=True),
    )
}


class Pose(NamedTuple):
    position: Point
    yaw: float


class State(NamedTuple):
    """An observation in metres and radians."""

    gripper: Pose
    grip: float
    """0 when open, 1 when shut."""
    cubes: list[Pose]
    buttons: list[int]
    slides: dict[str, float]
    """The joint positions of the drawer and the window, if there are any."""


def read_state(task: Task, observation: Sequence[float]) -> State:
    numbers = iter(observation[JOINT_NUMBERS:])

    def take(count: int) -> list[float]:
        return list(islice(numbers, count))

    def pose(values: list[float]) -> Pose:
        x, y, z = (value / POSITION_SCALE + centre for value, centre in zip(values[:3], CENTRE, strict=True))
        return Pose((x, y, z), math.atan2(values[-1], values[-2]))

    *gripper, grip, _contact = take(ARM_NUMBERS - JOINT_NUMBERS)
    cubes = [pose(take(CUBE_NUMBERS)) for _ in range(task.cubes)]
    buttons = [round(take(BUTTON_NUMBERS)[1]) for _ in task.buttons]
    scales = {"drawer": DRAWER_SCALE, "window": WINDOW_SCALE} if task.has_furniture else {}
    slides = {name: take(SLIDE_NUMBERS)[0] / scale for name, scale in scales.items()}
    return State(pose(gripper), grip / GRIP_SCALE, cubes, buttons, slides)
