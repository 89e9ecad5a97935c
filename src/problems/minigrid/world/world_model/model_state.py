from dataclasses import dataclass

Place = tuple[int, int]
EMPTY, WALL, DOOR, KEY, GOAL, AGENT = 1, 2, 4, 5, 8, 10
OPEN, CLOSED, LOCKED = range(3)
GREEN, YELLOW, GREY = 1, 4, 5


@dataclass(frozen=True)
class State:
    """DoorKey, seen whole: a square room, split by a wall that has one door. The goal is in the far corner."""

    size: int
    door: Place
    lock: int
    key: Place | None
    """None while it is carried."""
    agent: Place
    facing: int
    steps: int = 0
    """Hidden, and the reward depends on it."""

    def is_wall(self, place: Place) -> bool:
        return place != self.door and (place[0] == self.door[0] or not all(0 < n < self.size - 1 for n in place))

    @property
    def goal(self) -> Place:
        return self.size - 2, self.size - 2
