"""One episode of a MiniGrid task."""

import reprlib

import numpy as np
from PIL import Image

from harness import Game, InputError, InvalidAction, Json
from problems.minigrid import library
from problems.minigrid.starts import Start, start_of

DIRECTIONS = ("right", "down", "left", "up")
SYMBOLS = {"unseen": "?", "empty": ".", "wall": "#", "floor": "_", "goal": "G", "lava": "~"}
"""Two of these stand for a cell. Other cells have a letter, and a colour's number."""
LETTERS = {"key": "K", "ball": "O", "box": "B", "open": "/", "closed": "D", "locked": "L"}
ARROWS = ">v<^"

_LARGEST_TILE, _LARGEST_PICTURE = 32, 512
_OBJECT_NAMES = {code: name for name, code in library.OBJECTS.items()}
_STATE_NAMES = {code: name for name, code in library.DOOR_STATES.items()}


class MiniGridGame(Game):
    def __init__(self, task: str, start: Start, noise_seed: int, fully_obs: bool) -> None:
        self._env, self._fully_obs = library.make(task), fully_obs
        if start_of(self._env, start["seed"]) != start:
            raise InputError(
                f"seed {start['seed']} of {task} does not give the recorded start. "
                "Install the versions of minigrid and numpy that the run names."
            )
        # Obstacles that move draw from this.
        self._env.np_random = np.random.default_rng(noise_seed)
        self._n_actions = int(self._env.action_space.n)

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        frame = {"image": self._image(), "direction": int(self._env.agent_dir), "mission": str(self._env.mission)}
        return frame, list(range(self._n_actions)), {"available_actions": list(range(self._n_actions))}

    def _image(self) -> list[list[list[int]]]:
        env = self._env
        if not self._fully_obs:
            return library.partial_view(env)
        cells, width = list(map(list, library.cell_codes(env))), env.grid.width
        image = [cells[x::width] for x in range(width)]
        x, y = env.agent_pos
        image[x][y] = [library.OBJECTS["agent"], library.COLORS["red"], int(env.agent_dir)]
        return image

    def step(self, action: Json) -> tuple[float, bool, bool]:
        if type(action) is not int or not 0 <= action < self._n_actions:
            raise InvalidAction(
                f"{reprlib.repr(action)} is not an action. Use an integer from 0 to {self._n_actions - 1}."
            )
        _, reward, over, _, _ = self._env.step(action)
        return float(reward), bool(over), bool(over and reward > 0)

    # An agent may be shown these two, so they show no more than its observation does.
    def text(self) -> str:
        columns = [[_symbol(*cell) for cell in column] for column in self._image()]
        lines = [f"Mission: {self._env.mission}"]
        if not self._fully_obs:
            own = columns[len(columns) // 2]
            lines.append(f"Direction: {self._env.agent_dir}. Own cell: {own[-1]}")
            own[-1] = ARROWS[DIRECTIONS.index("up")] * 2
        return "\n".join([*lines, *map("".join, zip(*columns, strict=True))])

    def picture(self) -> Image.Image:
        env = self._env
        side = max(env.grid.width, env.grid.height) if self._fully_obs else env.agent_view_size
        tile = min(_LARGEST_TILE, _LARGEST_PICTURE // side)
        return Image.fromarray(env.get_frame(highlight=False, tile_size=tile, agent_pov=not self._fully_obs))

    def metrics(self) -> dict[str, float]:
        doors = [thing for thing in self._env.grid.grid if thing is not None and thing.type == "door"]
        return {
            "doors_open": float(sum(door.is_open for door in doors)),
            "carrying": float(self._env.carrying is not None),
        }


def _symbol(code: int, color: int, state: int) -> str:
    name = _OBJECT_NAMES[code]
    if name == "agent":
        return ARROWS[state] * 2
    if name in SYMBOLS:
        return SYMBOLS[name] * 2
    return f"{LETTERS[_STATE_NAMES[state] if name == 'door' else name]}{color}"
