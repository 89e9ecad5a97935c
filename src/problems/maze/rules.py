"""The settings and rules of a maze, its shortest paths, and its picture.

A layout is a list of equally long rows of `#` (wall) and `.` (floor). As in the paper, the level of a start is the
length of its shortest path.
"""

import reprlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, islice
from random import Random
from typing import Annotated, Literal, NamedTuple, TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from pydantic import Field, PositiveInt

from harness import Game, InvalidAction, Json, ProblemSettings

Probability = Annotated[float, Field(ge=0, le=1)]


class MazeSettings(ProblemSettings):
    """The settings of `problem=maze`."""

    start_level: PositiveInt = 1
    """Every start's shortest path has at least this many moves."""
    max_level: PositiveInt = 14
    """Every start's shortest path has at most this many moves."""
    max_steps: PositiveInt = 75
    """An episode ends after this many steps."""
    published_levels: bool = False
    """Whether the three maps that GPS's authors played at levels 20 to 30 have those. The others have 1 to 14."""
    view: Literal["FULL", "LOCAL_VIEW"] = "FULL"
    """`FULL` shows the whole map. `LOCAL_VIEW` shows a window with the agent at its centre."""
    view_radius: Annotated[int, Field(ge=1, le=64)] = 3
    """The window of `LOCAL_VIEW` reaches this many cells from the agent in each direction."""
    reward: Literal["level", "cells", "cells_blocked", "sparse", "blocked"] = "level"
    """This chooses what a step costs. The goal pays 1.

    Under `level` a move costs 1/max_level, and a blocked move three times that. Under `cells` every move costs 1/cells,
    and `cells_blocked` triples that for a blocked move. Under `sparse` moves are free, and the goal pays less the later
    it is reached. Under `blocked` only a blocked move costs anything, namely 1.
    """
    sticky_prob: Probability = 0.0
    """With this probability, the action that was asked for on the previous step is played instead (sticky actions)."""
    random_prob: Probability = 0.0
    """With this probability, a random action is played instead."""
    slippery: bool = False
    """If true, a move may go to either side instead, as on FrozenLake."""
    slippery_prob: Probability = 1 / 3
    """With this probability, a slippery move goes as asked."""

    @property
    def levels(self) -> range:
        return range(self.start_level, self.max_level + 1)

    @property
    def is_noisy(self) -> bool:
        return bool(self.sticky_prob or self.random_prob or (self.slippery and self.slippery_prob < 1))


Layout: TypeAlias = list[str]

MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}

_AS_BITS = str.maketrans("#.", "01")


class Start(TypedDict):
    """A layout, with the row and column of the agent and of the goal."""

    layout: Layout
    start: list[int]
    goal: list[int]


class Floor:
    """A layout's floor as a bitboard, so that breadth-first search expands a whole frontier in one operation."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        # A wall after each row keeps a step to the side from wrapping round.
        self._stride, self._text = len(layout[0]) + 1, "#".join(layout)
        self._bits = int(self._text.translate(_AS_BITS)[::-1], 2)

    def cells(self) -> list[int]:
        return [cell for cell, character in enumerate(self._text) if character == "."]

    def cell(self, position: Sequence[int]) -> int:
        """Return the number of the cell at a row and column."""
        return position[0] * self._stride + position[1]

    def pair(self, start: int, goal: int) -> Start:
        """Return the start that has the agent and the goal on these cells."""
        return {
            "layout": list(self.layout),
            "start": list(divmod(start, self._stride)),
            "goal": list(divmod(goal, self._stride)),
        }

    def frontiers(self, origin: int) -> Iterator[int]:
        """Yield the bitboards of the cells that are 0, 1, 2, ... moves from `origin`."""
        frontier, unreached, stride = 1 << origin, self._bits, self._stride
        while frontier:
            yield frontier
            unreached ^= frontier
            frontier = (frontier << 1 | frontier >> 1 | frontier << stride | frontier >> stride) & unreached

    def within(self, origin: int, levels: range) -> int:
        """Return the bitboard of the cells whose distance from `origin` is among `levels`."""
        return sum(islice(self.frontiers(origin), levels.start, levels.stop))

    def is_connected(self) -> bool:
        return sum(self.frontiers(self._text.index("."))) == self._bits

    def path(self, start: int, goal: int) -> list[int] | None:
        """Return the actions of a shortest path, or None if there is no path."""
        nearer: list[int] = []
        for frontier in self.frontiers(goal):
            if frontier >> start & 1:
                break
            nearer.append(frontier)
        else:
            return None
        actions, offsets = [], [self.cell(move) for move in MOVES.values()]
        for frontier in reversed(nearer):
            actions.append(next(a for a, by in enumerate(offsets) if start + by >= 0 and frontier >> start + by & 1))
            start += offsets[actions[-1]]
        return actions


class StartGoalPairs:
    """A lazy list of the starts that begin at one of `origins` and whose distance to the goal is among `levels`."""

    def __init__(self, floor: Floor, levels: range, origins: Sequence[int]) -> None:
        self._floor, self._origins = floor, origins
        self._goals = [floor.within(origin, levels) for origin in origins]
        self._before = [0, *accumulate(goals.bit_count() for goals in self._goals)]

    def __len__(self) -> int:
        return self._before[-1]

    def __getitem__(self, number: int) -> Start:
        row = bisect_right(self._before, number) - 1
        return self._floor.pair(self._origins[row], _nth_bit(self._goals[row], number - self._before[row]))


def _nth_bit(bits: int, n: int) -> int:
    return bisect_right(range(bits.bit_length()), n, key=lambda place: (bits & (2 << place) - 1).bit_count())


def shortest_path(start: Start) -> list[int] | None:
    floor = Floor(start["layout"])
    return floor.path(floor.cell(start["start"]), floor.cell(start["goal"]))


def path_length(start: Start) -> int:
    """Return the length of the shortest path. Every start has one."""
    floor = Floor(start["layout"])
    goal = 1 << floor.cell(start["goal"])
    return next(level for level, frontier in enumerate(floor.frontiers(floor.cell(start["start"]))) if frontier & goal)


def distances_from(layout: Layout, origin: Sequence[int]) -> NDArray[np.int16]:
    """Return the fewest moves from a row and column to each cell, or -1 where no path leads."""
    floor, shape = Floor(layout), (len(layout), len(layout[0]) + 1)
    distances = np.full(shape, -1, np.int16)
    for level, frontier in enumerate(floor.frontiers(floor.cell(origin))):
        distances.flat[[_nth_bit(frontier, n) for n in range(frontier.bit_count())]] = level
    return distances[:, :-1]


FLOOR, WALL, START, GOAL, AGENT = range(5)
CODES = {"floor": (1, 0, 0), "wall": (2, 7, 0), "start": (11, 1, 0), "goal": (8, 2, 0), "agent": (10, 5, 1)}
CHARACTERS = ".#SGA"
SIDEWAYS = ((2, 3), (2, 3), (0, 1), (0, 1))
GOAL_REWARD = 1.0

_CODE_OF_KIND = np.array(list(CODES.values()), np.uint8)
_OFFSETS = tuple(MOVES.values())


class Costs(NamedTuple):
    """What a move and a blocked move take off the reward."""

    move: float = 0.0
    blocked: float = 0.0
    delay: float = 0.0
    """Each step of the episode takes this off the goal's reward."""


def costs(settings: MazeSettings, cells: int) -> Costs:
    """Return the costs that `problem.reward` chooses, in a maze with this many cells."""
    return {
        "level": Costs(1 / settings.max_level, 3 / settings.max_level),
        "cells": Costs(1 / cells, 1 / cells),
        "cells_blocked": Costs(1 / cells, 3 / cells),
        "sparse": Costs(delay=0.9 / settings.max_steps),
        "blocked": Costs(blocked=1.0),
    }[settings.reward]


def margin_of(settings: MazeSettings) -> int:
    """Return how many cells of wall must surround a layout, so that no move and no window leaves the array."""
    return settings.view_radius if settings.view == "LOCAL_VIEW" else 1


def static_grid(start: Start, margin: int) -> NDArray[np.uint8]:
    """Return the kind of each cell, without the agent and with a margin of wall."""
    layout = start["layout"]
    kinds = np.full((len(layout) + 2 * margin, len(layout[0]) + 2 * margin), WALL, np.uint8)
    inner = kinds[margin:-margin, margin:-margin]
    inner[np.frombuffer("".join(layout).encode(), np.uint8).reshape(inner.shape) == ord(".")] = FLOOR
    inner[tuple(start["start"])], inner[tuple(start["goal"])] = START, GOAL
    return kinds


class MazeGame(Game):
    """One episode in a maze."""

    def __init__(self, start: Start, noise_seed: int, settings: MazeSettings) -> None:
        self._start, self._settings, self._margin = start, settings, margin_of(settings)
        self._kinds = static_grid(start, self._margin)
        self._position = (start["start"][0] + self._margin, start["start"][1] + self._margin)
        self._costs = costs(settings, len(start["layout"]) * len(start["layout"][0]))
        self._random = Random(noise_seed).random
        self._previous_action: int | None = None
        self._steps = self._blocked = 0
        self._visited = {self._position}

    @property
    def cell(self) -> tuple[int, int]:
        """Return the agent's row and column in the layout."""
        return self._position[0] - self._margin, self._position[1] - self._margin

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        frame, available_actions, info = self.observe_arrays()
        return frame.tolist(), available_actions, info

    def observe_arrays(self) -> tuple[NDArray[np.uint8], Json, dict[str, Json]]:
        return _CODE_OF_KIND[self._visible_cells()], [0, 1, 2, 3], {"view": self._settings.view}

    def step(self, action: Json) -> tuple[float, bool, bool]:
        if type(action) is not int or not 0 <= action <= 3:
            raise InvalidAction(f"{reprlib.repr(action)} is not an action. Use one of the integers 0, 1, 2 and 3.")
        down, right = _OFFSETS[self._noisy_action(action)]
        self._previous_action = action
        self._steps += 1
        target = (self._position[0] + down, self._position[1] + right)
        entered = self._kinds[target]
        if entered == WALL:
            self._blocked += 1
            return 0.0 - self._costs.blocked, False, False
        self._position = target
        self._visited.add(target)
        if entered == GOAL:
            return GOAL_REWARD - self._costs.delay * self._steps, True, True
        return 0.0 - self._costs.move, False, False  # A plain minus would make -0.0 of a free move.

    def _noisy_action(self, action: int) -> int:
        settings, random = self._settings, self._random
        if self._previous_action is not None and random() < settings.sticky_prob:
            return self._previous_action
        if random() < settings.random_prob:
            return int(random() * len(MOVES))
        if settings.slippery and random() >= settings.slippery_prob:
            return SIDEWAYS[action][random() < 0.5]
        return action

    def _with_agent(self) -> NDArray[np.uint8]:
        kinds = self._kinds.copy()
        kinds[self._position] = AGENT
        return kinds

    def _visible_cells(self) -> NDArray[np.uint8]:
        (row, column), margin = self._position, self._margin
        if self._settings.view == "FULL":
            return self._with_agent()[margin:-margin, margin:-margin]
        return self._with_agent()[row - margin : row + margin + 1, column - margin : column + margin + 1]

    def action_name(self, action: Json) -> str:
        return list(MOVES)[int(action)]

    # An agent may be shown the text and the picture, so they reveal no more than its observation.
    def text(self) -> str:
        return "\n".join("".join(CHARACTERS[kind] for kind in row) for row in self._visible_cells().tolist())

    def picture(self) -> Image.Image:
        return draw(self.text().split("\n"))

    def metrics(self) -> dict[str, float]:
        solved = self._kinds[self._position] == GOAL
        efficiency = path_length(self._start) / self._steps if solved else 0.0
        return {
            **({"path_efficiency": efficiency} if solved else {}),
            "success_weighted_efficiency": efficiency,
            "blocked_moves": float(self._blocked),
            "revisits": float(self._steps - self._blocked - (len(self._visited) - 1)),
        }


_LARGEST_TILE, _LARGEST_PICTURE, _OVERSAMPLING = 32, 512, 4
_WALL_COLOUR, _FLOOR_COLOUR, _START_COLOUR, _GOAL_COLOUR, _AGENT_COLOUR = (
    "#39404e",
    "#ece7dc",
    "#9db8d9",
    "#4caf7d",
    "#2b6cb0",
)


@cache
def _tile(character: str, size: int) -> Image.Image:
    side = size * _OVERSAMPLING
    tile = Image.new("RGB", (side, side), _WALL_COLOUR if character == "#" else _FLOOR_COLOUR)
    pen, box = ImageDraw.Draw(tile), (side * 0.12, side * 0.12, side * 0.88, side * 0.88)
    if character == "S":
        pen.ellipse(box, outline=_START_COLOUR, width=max(1, side // 8))
    elif character == "G":
        pen.rounded_rectangle(box, side * 0.12, _GOAL_COLOUR)
    elif character == "A":
        pen.ellipse(box, _AGENT_COLOUR)
    return tile.reduce(_OVERSAMPLING)


def draw(rows: list[str]) -> Image.Image:
    """Draw a maze that is given in `CHARACTERS`."""
    height, width = len(rows), len(rows[0])
    size = max(1, min(_LARGEST_TILE, _LARGEST_PICTURE // max(height, width)))
    characters, cells = np.unique(np.frombuffer("".join(rows).encode(), np.uint8), return_inverse=True)
    tiles = np.stack([np.asarray(_tile(chr(character), size)) for character in characters])
    pixels = tiles[cells.reshape(height, width)].swapaxes(1, 2)
    return Image.fromarray(pixels.reshape(height * size, width * size, 3))
