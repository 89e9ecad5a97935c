"""Plays episodes with a model, all of them a turn at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from .chat import Chat
from .sampling import Sampler

Board = tuple[str, int]
"""A kind (`usual`, `hard` or `held_back`) and a number."""

_SEEDS_PER_TURN = 1 << 16


class Lessons(Protocol):
    """The harness's `Lessons`, in this process or behind its API."""

    def demonstrations(self, boards: Sequence[Board], perturbed: Sequence[bool]) -> list[list[dict[str, Any]]]: ...

    def play(self, boards: Sequence[Board], replies: Sequence[Sequence[str]]) -> list[dict[str, Any]]: ...


@dataclass
class Rollout:
    board: Board
    turns: list[tuple[list[int], list[int]]] = field(default_factory=list)
    """The ids of each prompt, and of what was sampled after it."""
    replies: list[str] = field(default_factory=list)
    total: float = 0.0
    solved: bool = False


def roll_out(
    lessons: Lessons, chat: Chat, sampler: Sampler, boards: Sequence[Board], temperature: float, seed: int
) -> list[Rollout]:
    rollouts = live = [Rollout(board) for board in boards]
    while True:
        states = lessons.play([rollout.board for rollout in live], [rollout.replies for rollout in live])
        for rollout, state in zip(live, states, strict=True):
            rollout.total, rollout.solved = state["return"], state["solved"]
        live = [rollout for rollout, state in zip(live, states, strict=True) if not state["over"]]
        if not (states := [state for state in states if not state["over"]]):
            return rollouts
        prompts = [chat.prompt(state["messages"], state["prefill"]) for state in states]
        seed += _SEEDS_PER_TURN
        sampled = sampler.sample(prompts, temperature, seed)
        for rollout, state, prompt, reply in zip(live, states, prompts, sampled, strict=True):
            rollout.turns.append((prompt, reply))
            rollout.replies.append(chat.reply_text(reply, state["prefill"]))
