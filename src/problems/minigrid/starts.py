"""Starts. The seed rebuilds one; its content says which one it is, since many seeds give the same."""

from copy import copy
from functools import cache
from itertools import count
from typing import Any, TypedDict

from harness import Generated, Listed, Source

_SEEDS = 1 << 31
_MOST_NUMBERS_DRAWN = 200_000
# A task is listed if it repeats itself this often in its first seeds, which takes under 300 starts or so.
_REPEATS_BY_SEED = {60: 1, 200: 60}
_PATIENCE, _PATIENCE_PER_START = 200, 10


class Start(TypedDict):
    seed: int
    grid: list[str]
    """Rows from the top. A cell is three hexadecimal digits: object, colour and state."""
    position: list[int]
    direction: int
    mission: str
    max_steps: int


class _Stuck(Exception):
    """Some generators search without end for a free place in a room that has none."""


@cache
def _digits(code: tuple[int, int, int]) -> str:
    return "".join(f"{number:x}" for number in code)


def start_of(env: Any, seed: int) -> Start:
    """Reset an environment, and describe what it then holds."""
    from problems.minigrid import library

    env.reset(seed=seed)
    cells, width = "".join(map(_digits, library.cell_codes(env))), 3 * env.grid.width
    return {
        "seed": seed,
        "grid": [cells[at : at + width] for at in range(0, len(cells), width)],
        "position": [int(number) for number in env.agent_pos],
        "direction": int(env.agent_dir),
        "mission": str(env.mission),
        "max_steps": int(env.max_steps),
    }


def identity(start: Start) -> bytes:
    return "\n".join([*start["grid"], str([*start["position"], start["direction"]]), start["mission"]]).encode()


def try_seed(unused_env: Any, seed: int) -> Start | None:
    """The start of a seed, or None where the task's generator fails on it."""
    # A copy is cheaper than a new one, and keeps earlier draws and other threads from having a say.
    env, numbers_drawn = copy(unused_env), count()

    def bounded_draw(low: int, high: int) -> Any:
        if next(numbers_drawn) > _MOST_NUMBERS_DRAWN:
            raise _Stuck
        return type(env)._rand_int(env, low, high)

    env._rand_int = bounded_draw
    try:
        return start_of(env, seed)
    except (_Stuck, RecursionError):  # The latter is how the library gives up placing an object.
        return None
    finally:
        del env._rand_int


def source_of(unused_env: Any) -> Source:
    """List a task's starts if they are few, which finds the end of them sooner than drawing does."""
    found: dict[bytes, Start] = {}
    seed = last_new = 0
    while seed - last_new < _PATIENCE + _PATIENCE_PER_START * len(found):
        if seed - len(found) < _REPEATS_BY_SEED.get(seed, 0):
            return Generated(lambda rng, _: try_seed(unused_env, int(rng.random() * _SEEDS)))
        start = try_seed(unused_env, seed)
        if start and identity(start) not in found:
            found[identity(start)], last_new = start, seed
        seed += 1
    return Listed(list(found.values()))
