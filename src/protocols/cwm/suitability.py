"""cwm needs a game that its first observation and the actions decide. This tries whether a game is one."""

import json
from collections.abc import Callable
from contextlib import closing
from random import Random
from typing import Any

from harness import Box, Episode, Json, Problem
from protocols.vanilla.live import observe
from protocols.vanilla.workspace.framework.observations import encode

_STARTS, _STARTS_PLAYED_TWICE, _MOST_LOOKALIKES, _STEPS = 100, 20, 20, 60


def objection(problem: Problem[Any], start: Callable[[int], Json], *, starts_vary: bool) -> str | None:
    frame = json.loads(_play(problem, start(0), 0, 0, steps=1)[-1])["frame"]
    if isinstance(problem.action_space(), Box) or _has_fractions(frame):
        return "it is continuous, and no model predicts that exactly"
    by_look: dict[bytes, list[Json]] = {}
    starts = list({encode(one): one for one in map(start, range(_STARTS))}.values())
    for number in range(_STARTS_PLAYED_TWICE):
        one = starts[number % len(starts)]
        if _play(problem, one, 2 * number, number) != _play(problem, one, 2 * number + 1, number):
            return "it is noisy: the same actions from the same start gave different observations"
        if len(starts) == 1 and number == 3:
            break
    for one in starts if starts_vary else ():
        by_look.setdefault(_play(problem, one, 0, 0, steps=0)[0], []).append(one)
    pairs = [(same[0], other) for same in by_look.values() for other in same[1:]]
    for number, (one, other) in enumerate(pairs[:_MOST_LOOKALIKES]):
        if _play(problem, one, 0, number) != _play(problem, other, 0, number):
            return "its first observation hides part of the state: two starts that look alike went on differently"
    return None


def _has_fractions(value: Json) -> bool:
    if isinstance(value, list | dict):
        return any(map(_has_fractions, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and round(value, 6) != value


def _play(problem: Problem[Any], start: Json, noise_seed: int, seed: int, steps: int = _STEPS) -> list[bytes]:
    episode, rng = Episode(problem, start, noise_seed, _STEPS, 0), Random(seed)
    with closing(episode.game):
        seen = [observe(episode)]
        while len(seen) <= steps and not episode.done:
            episode.step(rng.choice(seen[-1]["available_actions"]))
            seen.append(observe(episode))
    return [*map(encode, seen)]
