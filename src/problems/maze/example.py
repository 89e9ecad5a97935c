"""Walks a maze by the shortest path, one move at a time, so that noise cannot throw it off.

With a local view it pieces a map together, and heads for the nearest unseen cell until the goal shows.
"""

from collections import deque
from collections.abc import Iterable
from typing import Any

WALL, GOAL, AGENT = 2, 8, 10  # The first of a cell's three numbers.
MOVES = (-1j, 1j, -1 + 0j, 1 + 0j)  # A cell is the complex number column + row * 1j.
TURNS = (1 + 0j, 1j, -1j, -1 + 0j)  # How a move can come out: as asked, to either side, or backwards.


class Controller:
    def __init__(self) -> None:
        self.known: dict[complex, int] = {}
        self.position = 0j
        self.asked = 0j
        self.turns_seen = dict.fromkeys(TURNS, 0)

    def act(self, obs: Any) -> int:
        cells = {complex(x, y): cell[0] for y, row in enumerate(obs.frame) for x, cell in enumerate(row)}
        agent = next(at for at, code in cells.items() if code == AGENT)
        del cells[agent]
        around = {at - agent: code for at, code in cells.items()}
        is_local = obs.info["view"] == "LOCAL_VIEW"
        position = self.locate(around) if is_local else agent
        if self.asked and position != self.position:
            self.turns_seen[(position - self.position) / self.asked] += 1
        self.position = position
        self.known |= {position + offset: code for offset, code in around.items()}
        self.known.setdefault(position, AGENT)

        distance = self.distances([at for at, code in self.known.items() if code == GOAL])
        if position not in distance:
            distance = self.distances(self.unseen())
        self.asked = min(MOVES, key=lambda move: self.expected(distance, move))
        return MOVES.index(self.asked)

    def locate(self, around: dict[complex, int]) -> complex:
        """The likeliest place from which the map so far looks like this."""
        for shift in (self.asked, 0j, *MOVES):
            place = self.position + shift
            if self.known.get(place) != WALL and all(
                self.known.get(place + offset, code) in (code, AGENT) for offset, code in around.items()
            ):
                return place
        # An earlier guess was wrong, and the map with it.
        self.known = {}
        return self.position

    def unseen(self) -> list[complex]:
        return [
            at + move
            for at, code in self.known.items()
            if code != WALL
            for move in MOVES
            if at + move not in self.known
        ]

    def distances(self, targets: Iterable[complex]) -> dict[complex, int]:
        distance = dict.fromkeys(targets, 0)
        pending = deque(distance)
        while pending:
            at = pending.popleft()
            for move in MOVES:
                if at + move not in distance and self.known.get(at + move, WALL) != WALL:
                    distance[at + move] = distance[at] + 1
                    pending.append(at + move)
        return distance

    def expected(self, distance: dict[complex, int], move: complex) -> float:
        """The distance after a move, weighted by how moves have come out so far."""
        ahead, left, right, back = self.turns_seen.values()
        side = (left + right) / 2
        # The way asked for stays the likeliest, however the first few moves fell.
        weights = (max(ahead, side, back) + 1, side, side, min(side, back))
        here = distance.get(self.position, 0)
        return sum(
            weight * distance.get(self.position + move * turn, here)
            for weight, turn in zip(weights, TURNS, strict=True)
        )


def get_controller() -> Controller:
    return Controller()
