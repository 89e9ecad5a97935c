"""One game with its step limit and its record. Exploration, scoring and replay all go through it."""

import hashlib
from typing import Any

import msgspec

from harness.problem import Json, Problem

FORMAT = 1
FAULTS = ("invalid_action", "crash", "timeout", "memory")
OUTCOMES = ("solved", "unsolved", *FAULTS)

_NOTES_PER_EPISODE = 256 << 10


def short_hash(value: Json) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).hexdigest()


class Episode:
    __slots__ = (
        "_notes_size",
        "_problem",
        "actions",
        "done",
        "game",
        "index",
        "noise_seed",
        "notes",
        "over",
        "plans",
        "reward",
        "solved",
        "start",
        "steps_left",
        "stopped",
        "total_reward",
    )

    def __init__(self, problem: Problem[Any], start: Json, noise_seed: int, step_limit: int, index: int) -> None:
        self._problem, self.start, self.noise_seed, self.index = problem, start, noise_seed, index
        self.game = problem.new_game(start, noise_seed)
        self.steps_left = min(step_limit, problem.steps_allowed(start))
        self.reward: float | None = None
        self.total_reward = 0.0
        self.done = self.over = self.solved = False
        self.stopped = False
        """Whether its controller gave up."""
        self.actions: list[Json] = []
        self.plans: list[tuple[int, int]] = []
        """The first step and the length of each decision that played more than one action."""
        self.notes: list[tuple[int, Json]] = []
        """Each note, with the first step of its decision."""
        self._notes_size = 0

    def observe(self) -> dict[str, Json]:
        frame, available_actions, info = self.game.observe()
        info["steps_left"] = self.steps_left
        return {
            "frame": frame,
            "reward": self.reward,
            "is_done": self.done,
            "available_actions": available_actions,
            "info": info,
            "episode": self.index,
        }

    def step(self, action: Json) -> None:
        self.reward, self.over, self.solved = self.game.step(action)
        self.total_reward += self.reward
        self.actions.append(action)
        self.steps_left -= 1
        self.done = self.over or not self.steps_left

    def attach(self, notes: Json) -> None:
        if self._notes_size <= _NOTES_PER_EPISODE:
            self._notes_size += len(msgspec.json.encode(notes))
            self.notes.append(
                (len(self.actions), notes if self._notes_size <= _NOTES_PER_EPISODE else "[notes cut off]")
            )

    def record(self, fault: str | None) -> dict[str, Json]:
        """The part of a row of `episodes.jsonl` that a replay must reproduce."""
        return {
            "format": FORMAT,
            "index": self.index,
            "outcome": fault or ("solved" if self.solved else "unsolved"),
            "steps": len(self.actions),
            "decisions": len(self.actions) - sum(length - 1 for _, length in self.plans),
            "return": round(self.total_reward, 9),
            "optimal_steps": self._problem.optimal_steps(self.start) if self.solved and not fault else None,
            "difficulty": self._problem.difficulty(self.start),
            "metrics": self.game.metrics(),
            "start": self.start,
            "noise_seed": self.noise_seed,
            "actions": self.actions,
            "last_frame": short_hash(self.game.observe()[0]),
        }
