"""What an agent is told about a task, and the names that it can import."""

from collections.abc import Iterable
from typing import Any

from problems.minigrid import library
from problems.minigrid.game import ARROWS, DIRECTIONS, LETTERS, SYMBOLS

_DIRECTION_CODES = {name: code for code, name in enumerate(DIRECTIONS)}


def _numbered(codes: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{code} {name}" for name, code in codes)


def interface(env: Any, fully_obs: bool) -> str:
    width, height = (env.width, env.height) if fully_obs else (env.agent_view_size,) * 2
    return (
        f"`obs.frame` is a dict. `image` is a grid of {width} by {height} cells, as a list of columns, and each cell, "
        "`image[x][y]`, is a list of three integers. `direction` is an integer from 0 to 3, and `mission` is a string. "
        f"An action is an integer from 0 to {env.action_space.n - 1}."
    )


def rules(task: str, env: Any, fully_obs: bool) -> str:
    side, actions = env.agent_view_size, list(library.ACTIONS.items())[: env.action_space.n]
    view = "The image is the whole map. The agent's cell has its direction as its state. What it carries is not shown."
    if not fully_obs:
        view = (
            f"The image turns with the agent, which is at `image[{side // 2}][{side - 1}]` and faces towards y = 0. "
            "That cell shows what it carries."
            + ("" if env.see_through_walls else " Walls and shut doors hide what is behind them.")
        )
    symbols = ", ".join(f"`{symbol * 2}` {name}" for name, symbol in SYMBOLS.items())
    letters = ", ".join(f"`{c}` {name}{' door' * (name in library.DOOR_STATES)}" for name, c in LETTERS.items())
    limit = env.max_steps if library.has_fixed_limit(env) else "limit"
    points = [
        f"A cell is `[object, color, state]`, and y grows downward. Objects: {_numbered(library.OBJECTS.items())}. "
        f"Colors: {_numbered(library.COLORS.items())}. A door's state: {_numbered(library.DOOR_STATES.items())}.",
        f"Directions: {_numbered(_DIRECTION_CODES.items())}. `framework/minigrid_helper.py` names all these codes.",
        view,
        f"In text: {symbols}, one of `{ARROWS}` for the agent; with a color's number, {letters}.",
        f"Actions: {_numbered(actions)}. `left` and `right` turn on the spot. Every action costs a step.",
        "The agent can walk on empty cells, floor, open doors, goals and lava. Lava ends the episode unsolved.",
    ]
    if len(actions) == len(library.ACTIONS):
        points.append(
            "`pickup`, `drop` and `toggle` work on the cell ahead. The agent carries one key, ball or box at a time. "
            "`toggle` opens or shuts a door, a locked one only with the key of its color in hand, and turns a box "
            "into what it holds."
        )
    else:
        points.append("The balls move at random. `forward` into a ball or a wall ends the episode with a reward of -1.")
    points.append(f"Reward: 1 - 0.9 * steps / {limit} for the solve, and 0 for other steps.")
    if not library.has_fixed_limit(env):
        points.append("The limit depends on the mission.")
    if not library.has_plain_rules(env):
        points.append(
            "The task judges the mission by rules of its own. It may want `done` beside the thing named, "
            "and a wrong choice may end the episode."
        )
    heading = f"This is the MiniGrid task {task}. It is solved by doing what `mission` says."
    return heading + "\n\n" + "\n".join(f"- {point}" for point in points)


def helper() -> str:
    lines = ['"""Names for the codes in a MiniGrid observation."""', ""]
    for name, codes in (("OBJECT", library.OBJECTS), ("COLOR", library.COLORS), ("STATE", library.DOOR_STATES)):
        lines += [
            f"{name}_TO_IDX = {codes}",
            f"IDX_TO_{name} = {{code: name for name, code in {name}_TO_IDX.items()}}",
            "",
        ]
    lines += [f"DIR_{name.upper()} = {code}" for name, code in _DIRECTION_CODES.items()]
    return "\n".join(lines) + "\n"
