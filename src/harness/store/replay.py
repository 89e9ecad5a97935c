"""Plays a recorded episode through the rules again, and compares."""

from contextlib import closing
from typing import Any

from harness.engine.episode import FAULTS, Episode
from harness.errors import InvalidAction
from harness.problem import Problem


def replay_difference(problem: Problem[Any], row: dict[str, Any], index: int, step_limit: int) -> str | None:
    """Say how a row differs from its replay, if it does."""
    episode = Episode(problem, row["start"], row["noise_seed"], step_limit, index)
    with closing(episode.game):
        for step, action in enumerate(row["actions"]):
            if episode.done:
                return f"it has {len(row['actions'])} actions, and ends after {step}"
            try:
                episode.step(action)
            except InvalidAction:
                return f"action {step} is not an action of the game"
        fault = row["outcome"] if row["outcome"] in FAULTS else None
        if not (fault or episode.done or row.get("stopped") is True):
            return "its actions stop before the episode ends"
        end = 0
        for first, length in row.get("plans", []):
            if first < end or length < 2 or (end := first + length) > len(episode.actions):
                return "its plans do not fit its actions"
            episode.plans.append((first, length))
        for name, value in episode.record(fault).items():
            if row[name] != value:
                return f"{name} is recorded as {row[name]!r}, and replays as {value!r}"
    return None
