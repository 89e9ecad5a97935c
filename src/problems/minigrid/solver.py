"""The shortest way to a goal square, past lava and doors, with one key at most.

With one key, putting it down or closing a door never helps, so leaving those actions out loses nothing.
"""

from collections import deque

from problems.minigrid.library import ACTIONS, DOOR_STATES, OBJECTS
from problems.minigrid.starts import Start

MOST_STATES = 200_000

_State = tuple[int, int, bool, frozenset[int]]  # Cell, direction, whether the key is held, and the cells cleared.
_WALKABLE = (OBJECTS["empty"], OBJECTS["floor"])
_DOOR, _KEY, _GOAL = OBJECTS["door"], OBJECTS["key"], OBJECTS["goal"]


def shortest_solution(start: Start) -> list[int] | None:
    digits, width = [int(digit, 16) for digit in "".join(start["grid"])], len(start["grid"][0]) // 3
    things, colors, states = digits[::3], digits[1::3], digits[2::3]
    if things.count(_KEY) > 1 or OBJECTS["ball"] in things or OBJECTS["box"] in things or _GOAL not in things:
        return None
    key_color = colors[things.index(_KEY)] if _KEY in things else None
    open_doors = frozenset(
        at for at, thing in enumerate(things) if thing == _DOOR and states[at] == DOOR_STATES["open"]
    )
    first: _State = (start["position"][1] * width + start["position"][0], start["direction"], False, open_doors)
    came_from: dict[_State, tuple[_State, str] | None] = {first: None}
    pending, offsets = deque([first]), (1, width, -1, -width)
    while pending and len(came_from) < MOST_STATES:
        at, direction, has_key, cleared = state = pending.popleft()
        ahead = at + offsets[direction]
        if things[ahead] == _GOAL:
            actions = [ACTIONS["forward"]]
            while step := came_from[state]:
                state = step[0]
                actions.append(ACTIONS[step[1]])
            return actions[::-1]
        options = {
            "left": (at, (direction - 1) % 4, has_key, cleared),
            "right": (at, (direction + 1) % 4, has_key, cleared),
        }
        if things[ahead] in _WALKABLE or ahead in cleared:
            options["forward"] = (ahead, direction, has_key, cleared)
        elif things[ahead] == _KEY:
            options["pickup"] = (at, direction, True, cleared | {ahead})
        elif things[ahead] == _DOOR and (
            states[ahead] == DOOR_STATES["closed"] or (has_key and colors[ahead] == key_color)
        ):
            options["toggle"] = (at, direction, has_key, cleared | {ahead})
        for action, following in options.items():
            if following not in came_from:
                came_from[following] = state, action
                pending.append(following)
    return None
