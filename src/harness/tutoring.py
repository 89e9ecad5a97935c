"""Teaching material for language models: what a chat problem provides, and how trainers and recipes get it."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from harness.errors import InvalidAction, PlayfieldError, Refusal
from harness.problem import Json, Problem
from harness.store.events import drop_torn_line

FORMAT = 1
KINDS = ("usual", "hard", "held_back")
_STARTS_PER_DRAW, _FIRST_DRAWS, _MOST_DRAWS = 256, 8, 128
_BOARDS_PER_DRAW = 512
_FAMILIES_PER_HELD_BACK = 12


class Tutor(ABC):
    """For a problem whose frames are chats and whose actions are replies. `info["prefill"]` may open each reply."""

    @abstractmethod
    def vocabulary(self) -> list[str]:
        """Pieces of text that a model built from scratch should have as single tokens."""

    @abstractmethod
    def vary(self, start: Json, rng: Random, hard: bool) -> Json:
        """Another solvable start of the same family; with `hard`, one that takes long to solve if there is any."""

    @abstractmethod
    def demonstrate(self, start: Json, rng: Random, perturbed: bool) -> list[tuple[str, bool]]:
        """Replies that solve it, each with whether to imitate it. With `perturbed`, a mistake comes first if it can."""


class Lessons:
    """Demonstrations and games on `train` families. A board is named by a kind and a number, so none is ever given.

    `held_back` boards, half of them hard, share no family with the other kinds: they are for choosing a checkpoint.
    """

    def __init__(
        self, problem: Problem[Any], starts: Callable[[int, int], list[Json]], step_limit: int, seed: int, record: Path
    ) -> None:
        """`starts(count, draw)` serves `train`. Every board that is shown is appended to `record`."""
        if (tutor := problem.tutor()) is None:
            raise PlayfieldError(f"the task {problem.task!r} has no demonstrations. Choose another.")
        self._problem, self._tutor, self._starts, self._step_limit = problem, tutor, starts, step_limit
        self._seed, self._record = seed, record
        self._taught: list[Json] = []
        self._held_back: list[Json] = []
        self._sizes_after_draw: list[tuple[int, int]] = []
        self._identities: set[bytes] = set()
        self._recorded: set[int] = set()
        self._unwritten: list[bytes] = []
        self._start = lru_cache(4096)(self._make_start)
        if record.exists():
            drop_torn_line(record)

    def demonstrations(self, boards: Sequence[Sequence[Any]], perturbed: Sequence[bool]) -> list[list[dict[str, Json]]]:
        """For each board, the turns to imitate: `messages`, `prefill` and `reply`. Each was played to a solve."""
        dialogues = []
        for (kind, number), is_perturbed in zip(boards, perturbed, strict=True):
            start, turns, solved = self._start(kind, number), [], False
            replies = self._tutor.demonstrate(start, Random(f"{self._seed} demonstrate {number}"), is_perturbed)
            with closing(self._problem.new_game(start, 0)) as game:
                for reply, is_taught in replies:
                    if is_taught:
                        turns.append(self._show(game) | {"reply": reply})
                    _, over, solved = game.step(reply)
                    if over:
                        break
            if not solved:
                raise PlayfieldError(f"a demonstration does not solve its board, {start!r}. The problem is at fault.")
            dialogues.append(turns)
        self._flush()
        return dialogues

    def play(self, boards: Sequence[Sequence[Any]], replies: Sequence[Sequence[str]]) -> list[dict[str, Json]]:
        """For each board after its replies: `return`, `solved`, `over`, and unless over `messages` and `prefill`."""
        states = []
        for (kind, number), given in zip(boards, replies, strict=True):
            start, total, over, solved = self._start(kind, number), 0.0, False, False
            limit = min(self._step_limit, self._problem.steps_allowed(start))
            with closing(self._problem.new_game(start, 0)) as game:
                for turn, reply in enumerate(given, 1):
                    try:
                        reward, over, solved = game.step(reply)
                    except InvalidAction:
                        reward, over = 0.0, True
                    total += reward
                    if over := over or turn == limit:
                        break
                state = {"return": round(total, 9), "solved": solved, "over": over}
                states.append(state if over else state | self._show(game))
        self._flush()
        return states

    def _make_start(self, kind: str, number: int) -> Json:
        if kind not in KINDS or number < 0:
            raise Refusal(f"a board is a kind ({', '.join(KINDS)}) and a number from 0.")
        # The pool grows with the number, so the first boards come quickly and a board never depends on earlier calls.
        draws = _FIRST_DRAWS if kind == "held_back" else min(_MOST_DRAWS, _FIRST_DRAWS + number // _BOARDS_PER_DRAW)
        while len(self._sizes_after_draw) < draws:
            self._draw()
        taught, held_back = self._sizes_after_draw[draws - 1]
        if not (taught and held_back):
            raise PlayfieldError("the task has too few families to hold any back. Loosen the problem's limits.")
        rng = Random(f"{self._seed} {kind} {number}")
        if kind == "held_back":
            start, is_hard = self._held_back[number % held_back], number // held_back % 2 == 1
        else:
            start, is_hard = self._taught[rng.randrange(taught)], kind == "hard"
        varied = self._tutor.vary(start, rng, is_hard)
        if self._problem.family(varied) != self._problem.family(start):
            raise PlayfieldError(f"a variant of {start!r} is of another family. The problem is at fault.")
        return varied

    def _draw(self) -> None:
        """Repeats are dropped, as they are from the lists that are scored."""
        for start in self._starts(_STARTS_PER_DRAW, len(self._sizes_after_draw)):
            if (identity := self._problem.identity(start)) not in self._identities:
                self._identities.add(identity)
                digest = int.from_bytes(hashlib.sha256(self._problem.family(start)).digest()[:8])
                (self._taught if digest % _FAMILIES_PER_HELD_BACK else self._held_back).append(start)
        self._sizes_after_draw.append((len(self._taught), len(self._held_back)))

    def _show(self, game: Any) -> dict[str, Json]:
        if hash(board := game.text()) not in self._recorded:
            self._recorded.add(hash(board))
            self._unwritten.append(msgspec.json.encode({"format": FORMAT, "board": board}) + b"\n")
        messages, _, info = game.observe()
        return {"messages": messages, "prefill": info.get("prefill", "")}

    def _flush(self) -> None:
        if self._unwritten:
            with self._record.open("ab") as file:
                file.writelines(self._unwritten)
            self._unwritten.clear()
