"""What the generators share. Cells are numbered row by row, and a set of cells is the bits of an integer."""

from collections.abc import Iterable
from random import Random

from problems.boxoban.rules import MOVES, Level
from problems.chance import pick


def has(cells: int, cell: int) -> bool:
    return bool(cells >> cell & 1)


def cells_of(cells: int) -> list[int]:
    return [cell for cell, bit in enumerate(bin(cells)[:1:-1]) if bit == "1"]


def distance_to(cell: int, rings: list[int]) -> int:
    return next(distance for distance, ring in enumerate(rings) if ring >> cell & 1)


class Grid:
    """A square whose outermost cells are wall."""

    def __init__(self, side: int) -> None:
        self.side = side
        self.directions = [down * side + right for down, right in MOVES.values()]
        self.interior = sum(1 << row * side + column for row in range(1, side - 1) for column in range(1, side - 1))

    def inner_cell(self, rng: Random) -> int:
        inner = range(1, self.side - 1)
        return pick(rng, inner) * self.side + pick(rng, inner)

    def carve(self, rng: Random, size: int) -> int:
        """A connected floor: the trail of a brush on a walk that tends to go straight."""
        side = self.side
        brushes = ((0, 1), (0, side), (0, 1, side), (0, -1, side), (0, 1, side, side + 1), (-1, 0, 1), (-side, 0, side))
        floor, cell, direction = 0, self.inner_cell(rng), pick(rng, self.directions)
        while floor.bit_count() < size:
            for offset in pick(rng, brushes):
                floor |= 1 << cell + offset
            floor &= self.interior
            if rng.random() < 0.3:
                direction = pick(rng, self.directions)
            while not has(self.interior, cell + direction):
                direction = pick(rng, self.directions)
            cell += direction
        return floor

    def goal_spots(self, floor: int) -> list[int]:
        """The cells with room for a box to be pulled off them."""
        return [
            cell
            for cell in cells_of(floor)
            if any(has(floor, cell + d) and has(floor, cell + 2 * d) for d in self.directions)
        ]

    def rings(self, player: int, free: int) -> tuple[list[int], int]:
        """The cells at each walking distance, and all of them together."""
        rings, reached, side = [1 << player], 1 << player, self.side
        while ring := (reached << 1 | reached >> 1 | reached << side | reached >> side) & free & ~reached:
            rings.append(ring)
            reached |= ring
        return rings, reached

    def apart(self, a: int, b: int) -> int:
        side = self.side
        return abs(a // side - b // side) + abs(a % side - b % side)

    def level(self, floor: int, goals: Iterable[int], boxes: Iterable[int] = (), player: int | None = None) -> Level:
        side = self.side
        cells = list(f"{floor:0{side * side}b}"[::-1].replace("0", "#").replace("1", " "))
        for cell in goals:
            cells[cell] = "."
        for cell in boxes:
            cells[cell] = "*" if cells[cell] == "." else "$"
        if player is not None:
            cells[player] = "+" if cells[player] == "." else "@"
        text = "".join(cells)
        return [text[row : row + side] for row in range(0, side * side, side)]
