"""Plays every task from the observation and the goal alone: pick and place, press, pull and slide.

Each skill is a generator that yields an action a step. After every skill the plan is made again from what is seen,
so a dropped cube or a missed button is simply tried again.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Skill = Iterator[list[float]]

# Cubes and buttons, by the length of an observation.
OBJECTS = {28: (1, 0), 37: (2, 0), 46: (3, 0), 55: (0, 9), 40: (1, 2)}
OPEN, AJAR, SHUT = 0.0, 0.45, 1.0
QUARTER_TURN = math.pi / 2
CUBE_SIDE, NEAR_ENOUGH = 0.04, 0.03
PARKING = [np.array([x, y, 0.02]) for x in (0.35, 0.425, 0.5) for y in (-0.2, -0.1, 0.0, 0.1, 0.2)]
PUZZLE_BUTTONS = [np.array([x, y, 0.125]) for x in (0.325, 0.425, 0.525) for y in (-0.1, 0.0, 0.1)]

DRAWER, WINDOW = 0, 1
LOCK_BUTTONS = [np.array([0.58, -0.05, 0.125]), np.array([0.58, 0.05, 0.125])]
SHUT_HANDLES = [np.array([0.33, -0.255, 0.08]), np.array([0.286, 0.225, 0.237])]
SLIDE_AXES = [np.array([0.0, -1.0, 0.0]), np.array([1.0, 0.0, 0.0])]
HANDLE_YAWS = [0.0, QUARTER_TURN]
DRAWER_OPEN, IN_OPEN_DRAWER, CABINET_FRONT = -0.16, np.array([0.33, -0.215, 0.075]), -0.3
ABOVE_FURNITURE = 0.3


class World:
    """An observation in metres and radians."""

    def __init__(self, frame: Sequence[float]) -> None:
        cubes, buttons = OBJECTS[len(frame)]
        arm, cube_rows, button_rows, slides = np.split(np.array(frame), np.cumsum([19, 9 * cubes, 4 * buttons]))
        centre = np.array([0.425, 0.0, 0.0])
        self.hand: Vector = arm[12:15] / 10 + centre
        self.yaw = math.atan2(arm[16], arm[15])
        self.fingers = float(arm[17]) / 3
        self.cubes: list[Vector] = [row[:3] / 10 + centre for row in cube_rows.reshape(-1, 9)]
        self.cube_yaws = [upright_yaw(row[3:7]) for row in cube_rows.reshape(-1, 9)]
        self.buttons = [round(row[1]) for row in button_rows.reshape(-1, 4)]
        self.slides: list[float] = [slides[0] / 18, slides[2] / 15] if len(slides) else []


def upright_yaw(quaternion: Vector) -> float:
    """The direction of a level edge, whichever face the cube lies on."""
    w, x, y, z = quaternion
    if abs(2 * (x * z - w * y)) < 0.7:
        return math.atan2(2 * (x * y + w * z), 1 - 2 * (y * y + z * z))
    return math.atan2(1 - 2 * (x * x + z * z), 2 * (x * y - w * z))


def apart(a: Vector, b: Vector) -> float:
    """The distance as seen from above."""
    return math.dist(a[:2], b[:2])


def at_height(point: Vector, height: float) -> Vector:
    return np.array([point[0], point[1], height])


def presses_needed(now: list[int], goal: list[int]) -> list[int]:
    """A press flips a button and its neighbours. On three by three, exactly one set of presses gives each pattern."""
    cells = list(product(range(3), repeat=2))
    flips = np.array([[math.dist(a, b) <= 1 for b in cells] for a in cells], int)
    choices = np.array(list(product((0, 1), repeat=len(cells))))
    matching = ((choices @ flips + now) % 2 == goal).all(axis=1)
    return [int(button) for button in np.flatnonzero(choices[matching.argmax()])]


class Controller:
    now: World
    goal: World

    def __init__(self) -> None:
        self.actions = self.play()

    def act(self, obs: Any) -> list[float]:
        self.now, self.goal = World(obs.frame), World(obs.info["goal"])
        return next(self.actions)

    def play(self) -> Skill:
        while True:
            if self.now.slides:
                yield from self.next_in_scene()
            elif self.now.cubes:
                yield from self.next_cube()
            else:
                yield from self.next_button()
            yield [0.0] * 5  # Also keeps the loop going when there seems to be nothing left to do.

    # What to do next.

    def next_cube(self) -> Skill:
        cubes, goals = self.now.cubes, self.goal.cubes
        everyone = range(len(cubes))
        misplaced = [i for i in everyone if math.dist(cubes[i], goals[i]) > NEAR_ENOUGH]
        uncovered = [i for i in everyone if not any(self.rests_on(cube, cubes[i]) for cube in cubes)]
        height = max(point[2] for point in [*cubes, *goals]) + 2 * CUBE_SIDE

        def in_the_way(i: int) -> list[int]:
            return [j for j in misplaced if j != i and apart(cubes[j], goals[i]) < 1.5 * CUBE_SIDE]

        for i in sorted(set(misplaced) & set(uncovered), key=lambda i: apart(cubes[i], self.now.hand)):
            below = [j for j in everyone if self.rests_on(goals[i], goals[j])]
            if not in_the_way(i) and not set(below) & set(misplaced):
                yield from self.carry(i, goals[i], height)
                return
        if misplaced:
            # Every goal is taken or every cube buried, so one that is on top makes room.
            blocking = [j for i in misplaced for j in in_the_way(i) if j in uncovered]
            covering = [j for j in uncovered if any(self.rests_on(cubes[j], cubes[i]) for i in misplaced)]
            mover = [*blocking, *covering, *uncovered][0]
            free = [spot for spot in PARKING if all(apart(spot, point) > 0.09 for point in [*cubes, *goals])]
            yield from self.carry(mover, min(free or PARKING, key=lambda spot: apart(spot, cubes[mover])), height)

    @staticmethod
    def rests_on(upper: Vector, lower: Vector) -> bool:
        return apart(upper, lower) < CUBE_SIDE and bool(upper[2] > lower[2] + CUBE_SIDE / 2)

    def next_button(self) -> Skill:
        tops = [PUZZLE_BUTTONS[button] for button in presses_needed(self.now.buttons, self.goal.buttons)]
        if tops:
            yield from self.press(min(tops, key=lambda top: apart(top, self.now.hand)), height=0.16)

    def next_in_scene(self) -> Skill:
        now, goal = self.now, self.goal
        slides = list(goal.slides)
        if goal.cubes[0][1] < CABINET_FRONT:
            in_drawer = now.cubes[0] - now.slides[DRAWER] * SLIDE_AXES[DRAWER]
            if math.dist(in_drawer, goal.cubes[0]) > 2 * CUBE_SIDE:
                slides[DRAWER] = DRAWER_OPEN
                if abs(now.slides[DRAWER] - DRAWER_OPEN) < NEAR_ENOUGH:
                    yield from self.carry(0, IN_OPEN_DRAWER, ABOVE_FURNITURE, final_yaw=QUARTER_TURN)
                    return
        elif math.dist(now.cubes[0], goal.cubes[0]) > NEAR_ENOUGH:
            yield from self.carry(0, goal.cubes[0], ABOVE_FURNITURE)
            return
        for part in (DRAWER, WINDOW):
            if abs(now.slides[part] - slides[part]) > NEAR_ENOUGH:
                unlocked = now.buttons[part]
                yield from self.slide(part, slides[part]) if unlocked else self.press(LOCK_BUTTONS[part], 0.22)
                return
        for part in (DRAWER, WINDOW):
            if now.buttons[part] != goal.buttons[part]:
                yield from self.press(LOCK_BUTTONS[part], 0.22)
                return

    # Skills.

    def carry(self, cube: int, place: Vector, height: float, final_yaw: float | None = None) -> Skill:
        yaw = math.remainder(self.now.cube_yaws[cube], QUARTER_TURN)
        yield from self.travel(self.now.cubes[cube], height, yaw, OPEN)
        yield from self.move(self.now.cubes[cube], yaw, OPEN)
        yield from self.hold(SHUT)
        yield from self.move(at_height(self.now.hand, height), yaw, SHUT, within=0.02)
        if math.dist(self.now.hand, self.now.cubes[cube]) > NEAR_ENOUGH:
            return
        yaw = yaw if final_yaw is None else final_yaw
        yield from self.travel(place, height, yaw, SHUT)
        yield from self.move(place + self.now.hand - self.now.cubes[cube] + [0, 0, 0.003], yaw, SHUT)
        yield from self.hold(OPEN)
        yield from self.move(at_height(self.now.hand, height), yaw, OPEN, within=0.02)

    def press(self, top: Vector, height: float) -> Skill:
        before, yaw = self.now.buttons, self.now.yaw
        yield from self.travel(top, height, yaw, SHUT)
        for action in self.move(at_height(top, top[2] - 0.03), yaw, SHUT):
            if self.now.buttons != before:
                break
            yield action
        yield from self.move(at_height(top, height), yaw, SHUT, within=0.01)

    def slide(self, part: int, wanted: float) -> Skill:
        handle, target = (SHUT_HANDLES[part] + slide * SLIDE_AXES[part] for slide in (self.now.slides[part], wanted))
        yaw = HANDLE_YAWS[part]
        yield from self.travel(handle, ABOVE_FURNITURE + 0.02, yaw, AJAR)  # Wider open, it hits the cabinet.
        yield from self.move(handle, yaw, AJAR)
        yield from self.hold(SHUT)
        yield from self.move(target, yaw, SHUT, speed=0.5)
        yield from self.hold(AJAR)
        # Slowly at first: a fast arm swerves, and would hook the handle.
        yield from self.move(self.now.hand + np.array([0, 0, 0.05]), yaw, AJAR, within=0.01, speed=0.4)
        yield from self.move(at_height(self.now.hand, ABOVE_FURNITURE + 0.02), yaw, AJAR, within=0.02)

    # Motions.

    def travel(self, point: Vector, height: float, yaw: float, fingers: float) -> Skill:
        """Go above a point, rising first if need be."""
        if self.now.hand[2] < height - 0.03:
            yield from self.move(at_height(self.now.hand, height), self.now.yaw, fingers, within=0.02)
        yield from self.move(at_height(point, height), yaw, fingers, within=0.008)

    def move(self, point: Vector, yaw: float, fingers: float, within: float = 0.005, speed: float = 1.0) -> Skill:
        """Go in a straight line, and give up if something is in the way."""
        for _ in range(40):
            offset, turn = point - self.now.hand, math.remainder(yaw - self.now.yaw, math.tau)
            if np.linalg.norm(offset) < within and abs(turn) < 0.05:
                return
            push = offset / 0.04
            push /= max(1.0, np.abs(push).max() / speed)
            yield [*push.tolist(), min(1.0, max(-1.0, turn / 0.2)), fingers - self.now.fingers]

    def hold(self, fingers: float) -> Skill:
        """Stay still while the fingers open or shut."""
        point = self.now.hand
        for _ in range(6):
            yield [*np.clip((point - self.now.hand) / 0.05, -1, 1).tolist(), 0.0, fingers - self.now.fingers]


def get_controller() -> Controller:
    return Controller()
