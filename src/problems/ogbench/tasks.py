"""The tasks: their observations, their starts, and what an agent is told. Nothing here needs MuJoCo."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from random import Random
from typing import NamedTuple, TypedDict
from weakref import WeakKeyDictionary

GOALS = 5
ACTION_SIZE = 5
TOLERANCE = 0.04
"""A cube, the drawer or the window is in place within this many metres of its goal."""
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
"""The handles are at these points when the drawer and the window are shut."""


@dataclass(frozen=True, eq=False)
class Task:
    """A task's objects, its step limit, and how its play data is made."""

    name: str
    max_steps: int
    cubes: int = 0
    buttons: Sequence[Point] = ()
    """These points are the tops of the buttons."""
    has_drawer_and_window: bool = False
    published_episodes: int = 1000
    p_stack_range: tuple[float, float] = (0.5, 0.5)
    """Each episode of play draws from this range its probability of putting a cube on another."""

    @property
    def package_name(self) -> str:
        return self.name.replace("_", "-")

    @property
    def observation_size(self) -> int:
        slides = 2 * SLIDE_NUMBERS * self.has_drawer_and_window
        return ARM_NUMBERS + CUBE_NUMBERS * self.cubes + BUTTON_NUMBERS * len(self.buttons) + slides

    @property
    def goal_features(self) -> list[int]:
        """The indices of the cubes' positions, the buttons' states and the slides: the package's `use_oracle_rep`."""
        objects = [
            *[(CUBE_NUMBERS, (0, 1, 2))] * self.cubes,
            *[(BUTTON_NUMBERS, (1,))] * len(self.buttons),
            *[(SLIDE_NUMBERS, (0,))] * 2 * self.has_drawer_and_window,
        ]
        firsts = accumulate((size for size, _ in objects), initial=ARM_NUMBERS)
        return [first + index for first, (_, indices) in zip(firsts, objects, strict=False) for index in indices]


TASKS = {
    task.name: task
    for task in (
        Task("cube_single", 200, cubes=1, p_stack_range=(0.0, 0.0)),
        Task("cube_double", 500, cubes=2, p_stack_range=(0.0, 0.25)),
        Task("cube_triple", 1000, cubes=3, published_episodes=3000, p_stack_range=(0.05, 0.35)),
        Task("puzzle_3x3", 500, buttons=[(x, y, 0.125) for x in (0.325, 0.425, 0.525) for y in (-0.1, 0.0, 0.1)]),
        Task("scene", 750, cubes=1, buttons=[(0.58, -0.05, 0.125), (0.58, 0.05, 0.125)], has_drawer_and_window=True),
    )
}


class Pose(NamedTuple):
    position: Point
    yaw: float


class State(NamedTuple):
    """An observation in metres and radians."""

    gripper: Pose
    grip: float
    """This is 0 when the fingers are open, and 1 when they are shut."""
    cubes: list[Pose]
    buttons: list[int]
    slides: dict[str, float]
    """These are the joint positions of the drawer and the window, if the task has them."""


def read_state(task: Task, observation: Sequence[float]) -> State:
    """Decode an observation into metres and radians."""
    numbers = iter(observation[JOINT_NUMBERS:])

    def take(count: int) -> list[float]:
        return list(islice(numbers, count))

    def pose(values: list[float]) -> Pose:
        x, y, z = (value / POSITION_SCALE + centre for value, centre in zip(values[:3], CENTRE, strict=True))
        return Pose((x, y, z), math.atan2(values[-1], values[-2]))

    *gripper, grip, _contact = take(ARM_NUMBERS - JOINT_NUMBERS)
    cubes = [pose(take(CUBE_NUMBERS)) for _ in range(task.cubes)]
    buttons = [round(take(BUTTON_NUMBERS)[1]) for _ in task.buttons]
    scales = {"drawer": DRAWER_SCALE, "window": WINDOW_SCALE} if task.has_drawer_and_window else {}
    slides = {name: take(SLIDE_NUMBERS)[0] / scale for name, scale in scales.items()}
    return State(pose(gripper), grip / GRIP_SCALE, cubes, buttons, slides)


SEEDS = 1 << 48
"""Starts have seeds below this, and collected play has seeds from it upwards."""


class Start(TypedDict):
    """One of a task's goals, and a seed that places the arm and the objects."""

    goal: int
    seed: int


def family(seed: int) -> bytes:
    """Return the seed as the family, because it places the arm and the objects alike for every goal."""
    return b"%d" % seed


class StartGenerator:
    """Draws starts that take the goals in turn, so that any five consecutive starts of a list have one goal each."""

    def __init__(self) -> None:
        # Each list is drawn with a random generator of its own.
        self._last_goal: WeakKeyDictionary[Random, int] = WeakKeyDictionary()

    def draw(self, rng: Random, wanted: Callable[[bytes], bool]) -> Start | None:
        seed = int(rng.random() * SEEDS)
        if not wanted(family(seed)):
            return None
        last = self._last_goal.get(rng) or 1 + int(rng.random() * GOALS)
        self._last_goal[rng] = goal = last % GOALS + 1
        return Start(goal=goal, seed=seed)


def describe_interface(task: Task) -> str:
    return (
        f"`obs.frame` is a list of {task.observation_size} floats, and `obs.info['goal']` is another of the same form, "
        f"fixed for the episode. An action is any list of {ACTION_SIZE} numbers from -1 to 1; numbers beyond "
        "are clipped. `obs.available_actions` holds only a few examples."
    )


def _point(point: Point) -> str:
    return f"({', '.join(f'{value:g}' for value in point)})"


def _frame_parts(task: Task) -> list[tuple[int, str]]:
    position = f"(position - {_point(CENTRE)}) * {POSITION_SCALE}"
    parts = [
        (JOINT_NUMBERS, "the arm's six joint angles, then their speeds"),
        (3, f"the point between the fingertips: {position}"),
        (2, "the cosine and sine of the gripper's yaw; at yaw 0 the fingers close along y"),
        (1, f"the fingers: 0 open, {GRIP_SCALE} shut"),
        (1, "the force on the fingers, from 0 to 1"),
    ]
    for cube in range(task.cubes):
        meaning = f"cube {cube}: {position}, a quaternion (w, x, y, z), the cosine and sine of its yaw"
        parts.append((CUBE_NUMBERS, meaning))
    for button, top in enumerate(task.buttons):
        meaning = f"its state (0 or 1) one-hot, its travel * {BUTTON_SCALE}, its speed"
        parts.append((BUTTON_NUMBERS, f"button {button}, whose top is at {_point(top)}: {meaning}"))
    if task.has_drawer_and_window:
        parts.append((SLIDE_NUMBERS, f"the drawer: its slide * {DRAWER_SCALE}, its speed"))
        parts.append((SLIDE_NUMBERS, f"the window: its slide * {WINDOW_SCALE}, its speed"))
    return parts


def _objects(task: Task) -> list[str]:
    facts = []
    if task.cubes:
        facts.append(
            f"A cube has sides of {CUBE_SIDE:g}. It is in place when its centre is within {TOLERANCE:g} of "
            "where the goal has that same cube, however it is turned."
        )
    if task.has_drawer_and_window:
        facts += [
            "Pressing a button down flips its state. Button 0 locks the drawer and button 1 the window, in state 0. "
            "A button is in place when it has the goal's state.",
            f"The drawer's handle is at {_point(DRAWER_HANDLE)} when shut, and opens towards +y, which makes "
            f"its slide negative. The window's is at {_point(WINDOW_HANDLE)}, and opens towards +x. Each is in "
            f"place when its slide is within {TOLERANCE:g} of the goal's. "
            "The cube's goal may be in the drawer.",
        ]
    elif task.buttons:
        facts.append(
            "Pressing a button down flips its state and those of the buttons beside it in its row and its column. "
            "A button is in place when it has the goal's state."
        )
    return facts


def describe_rules(task: Task) -> str:
    reach = ", ".join(f"{axis} {low:g} to {high:g}" for axis, (low, high) in zip("xyz", REACH, strict=True))
    facts = [
        *_objects(task),
        "An action is [x, y, z, yaw, fingers], relative to where the gripper is. A value of 1 asks for a move of "
        f"{STEP_METRES:g}, a turn of {STEP_RADIANS:g}, or shut fingers (-1: open). A step lasts "
        f"{STEP_SECONDS:g} s, in which the arm goes only part of the way. It points down, and reaches {reach}.",
        "Reward: 1 for the step that leaves every object in place, which ends the episode; otherwise 0.",
    ]
    table, first = ["| Slice of `frame` | Holds |", "|---|---|"], 0
    for size, meaning in _frame_parts(task):
        table.append(f"| `{first}:{first + size}` | {meaning} |")
        first += size
    return "\n\n".join(
        [
            "You control a robot arm with a gripper. Arrange the objects as they are in `obs.info['goal']`, an "
            f"observation of one of {GOALS} wanted arrangements; the arm's pose in it does not count. "
            "Lengths are in metres and angles in radians, and z is the height above the table.",
            "\n".join(f"- {fact}" for fact in facts),
            "\n".join(table),
        ]
    )
