"""Walks to the goal square, fetching a key and opening doors on the way. It does not read the mission.

With a partial view it pieces a map together, and looks at what it has not seen until a way shows.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

UNSEEN, EMPTY, WALL, FLOOR, DOOR, KEY, BALL, BOX, GOAL, LAVA, AGENT = range(11)
LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE = range(6)
OPEN, CLOSED, LOCKED = range(3)
HEADINGS = (1 + 0j, 1j, -1 + 0j, -1j)  # A place is the complex number x + y * 1j.

Cell = list[int]  # Object, colour and state.


class Controller:
    def __init__(self) -> None:
        self.known: dict[complex, Cell] = {}
        self.position, self.heading = 0j, HEADINGS[0]
        self.key: int | None = None

    def act(self, obs: Any) -> int:
        self.look(obs.frame)
        action = self.choose()
        if action not in obs.available_actions:
            return LEFT
        if action == FORWARD:
            self.position += self.heading
        elif action == PICKUP:
            self.key = self.cell(self.position + self.heading)[1]
        return action

    def look(self, frame: dict[str, Any]) -> None:
        image, self.heading = frame["image"], HEADINGS[frame["direction"]]
        cells = {complex(x, y): cell for x, column in enumerate(image) for y, cell in enumerate(column)}
        agent = next((at for at, cell in cells.items() if cell[0] == AGENT), None)
        if agent is None:
            own, turn = complex(len(image) // 2, len(image) - 1), self.heading / HEADINGS[3]
            cells = {self.position + (at - own) * turn: cell for at, cell in cells.items() if cell[0] != UNSEEN}
        else:
            self.position = agent
        self.known |= cells
        self.known[self.position] = [EMPTY, 0, 0]

    def cell(self, at: complex) -> Cell:
        return self.known.get(at, [UNSEEN, 0, 0])

    def choose(self) -> int:
        wishes: list[tuple[Callable[[Cell], bool], int]] = [
            (lambda cell: cell[0] == GOAL, FORWARD),
            (lambda cell: cell[0] == KEY and self.key is None, PICKUP),
            (lambda cell: cell[0] == UNSEEN, LEFT),
            (self.can_open, TOGGLE),
        ]
        for is_wanted, on_arrival in wishes:
            if (action := self.towards(is_wanted, on_arrival)) is not None:
                return action
        return LEFT

    def can_open(self, cell: Cell) -> bool:
        return cell[0] == DOOR and (cell[2] == CLOSED or (cell[2] == LOCKED and cell[1] == self.key))

    def towards(self, is_wanted: Callable[[Cell], bool], on_arrival: int) -> int | None:
        """The first action of a shortest way to face a wanted cell."""
        first: dict[tuple[complex, complex], int | None] = {(self.position, self.heading): None}
        pending = deque(first)
        while pending:
            at, heading = pending.popleft()
            ahead, began_with = self.cell(at + heading), first[at, heading]
            if is_wanted(ahead):
                return on_arrival if began_with is None else began_with
            options = {LEFT: (at, heading * -1j), RIGHT: (at, heading * 1j)}
            if ahead[0] in (EMPTY, FLOOR) or (ahead[0] == DOOR and ahead[2] == OPEN):
                options[FORWARD] = (at + heading, heading)
            elif self.can_open(ahead):
                options[TOGGLE] = (at + heading, heading)
            for action, pose in options.items():
                if pose not in first:
                    first[pose] = action if began_with is None else began_with
                    pending.append(pose)
        return None


def get_controller() -> Controller:
    return Controller()
