"""Wins Playfield's two games, Ice and Lamps, by reading each level from the grid and searching for a shortest plan.

It knows their rules beforehand. In any other game it plays at random.
"""

import random
from collections import deque
from itertools import product
from typing import Any

Grid = list[list[int]]
Cell = tuple[int, int]

RESET, CLICK = 0, 6
MOVES = {1: (-1, 0), 2: (1, 0), 3: (0, -1), 4: (0, 1)}
WALL, HOLE, GEM, SKATER = 3, 5, 11, 8
ICE_CELL, ICE_MARGIN, ICE_SIDE = 6, 2, 10
LAMP_ON, LAMP_OFF, MOST_LAMPS_IN_A_ROW = 12, 3, 5


def click(row: int, column: int) -> dict[str, Any]:
    return {"action": CLICK, "data": {"x": column, "y": row}}


def plan_ice(grid: Grid) -> list[Any]:
    """Breadth-first search over the skater's cell and the gems that are left."""
    middle = ICE_CELL // 2
    cells = {
        (row, column): grid[row * ICE_CELL + middle][ICE_MARGIN + column * ICE_CELL + middle]
        for row, column in product(range(ICE_SIDE), repeat=2)
    }
    skaters = [cell for cell, colour in cells.items() if colour == SKATER]
    if len(skaters) != 1:
        return []
    start = skaters[0], frozenset(cell for cell, colour in cells.items() if colour == GEM)
    plans: dict[tuple[Cell, frozenset[Cell]], list[int]] = {start: []}
    queue = deque([start])
    while queue:
        state = queue.popleft()
        if not state[1]:
            return plans[state]
        for action, (down, right) in MOVES.items():
            cell, gems = state
            while cells[cell] != HOLE and cells.get(ahead := (cell[0] + down, cell[1] + right), WALL) != WALL:
                cell, gems = ahead, gems - {ahead}
            if cells[cell] != HOLE and (cell, gems) not in plans:
                plans[cell, gems] = [*plans[state], action]
                queue.append((cell, gems))
    return []


def plan_lamps(grid: Grid) -> list[Any]:
    """Try each set of clicks in the top row. Below it, a lamp must be clicked just if the one above is still on."""
    lamps = {(y, x) for y, row in enumerate(grid) for x, colour in enumerate(row) if colour in (LAMP_ON, LAMP_OFF)}
    corners = [(y, x) for y, x in lamps if (y - 1, x) not in lamps and (y, x - 1) not in lamps]
    ys, xs = sorted({y for y, _ in corners}), sorted({x for _, x in corners})
    if len(xs) > MOST_LAMPS_IN_A_ROW:
        return []
    cells = list(product(range(len(ys)), range(len(xs))))
    plans = []
    for top_row in product((False, True), repeat=len(xs)):
        lit = {(row, column) for row, column in cells if grid[ys[row]][xs[column]] == LAMP_ON}
        plan = []
        for row, column in cells:
            if (row - 1, column) in lit if row else top_row[column]:
                lit ^= {(row, column), *((row + down, column + right) for down, right in MOVES.values())} & {*cells}
                plan.append(click(ys[row], xs[column]))
        if not lit:
            plans.append(plan)
    return min(plans, key=len, default=[])


class Controller:
    def __init__(self) -> None:
        self.knows_the_game = True

    def act(self, obs: Any) -> Any:
        if obs.info["state"] == "GAME_OVER":
            return RESET
        grid, offered = obs.frame[-1], obs.info["available_actions"]
        if self.knows_the_game:
            plan = plan_lamps(grid) if offered == [CLICK] else plan_ice(grid) if offered == list(MOVES) else []
            if plan:
                return {"plan": plan}
            self.knows_the_game = False
        action = random.choice(offered or [RESET])
        return click(random.randrange(len(grid)), random.randrange(len(grid))) if action == CLICK else action


def get_controller() -> Controller:
    return Controller()
