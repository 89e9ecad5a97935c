"""Training data for language models: the expert that a chat problem provides, and how trainers and recipes use it."""

import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from harness.errors import InvalidAction, PlayfieldError, Refusal
from harness.problem import Json, Problem
from harness.util.files import drop_torn_line

FORMAT = 1
KINDS = ("usual", "hard", "held_back")
_STARTS_PER_DRAW, _FIRST_DRAWS, _MOST_DRAWS = 256, 8, 128
_BOARDS_PER_DRAW = 512
_FAMILIES_PER_HELD_BACK = 12


class Tutor(ABC):
    """The expert of a problem whose frames are chats and whose actions are replies. It writes demonstrations.

    If an observation has `info["prefill"]`, that text opens the reply.
    """

    @abstractmethod
    def vocabulary(self) -> list[str]:
        """Return pieces of text that a model built from scratch should have as single tokens."""

    @abstractmethod
    def vary(self, start: Json, rng: Random, hard: bool) -> Json:
        """Return another solvable start of the same family. With `hard`, prefer one that takes long to solve."""

    @abstractmethod
    def demonstrate(self, start: Json, rng: Random, perturbed: bool) -> list[tuple[str, bool]]:
        """Return replies that solve a start, each with whether to imitate it.

        With `perturbed`, the first reply is a mistake if one can be made, so that the rest shows a recovery.
        """


class Lessons:
    """Serves demonstrations and rollouts on `train` families. Callers name a board by a kind and a number.

    The kinds are `usual`, `hard` and `held_back`. The `held_back` boards, half of them hard, share no family with the
    others: they are a validation set, for choosing a checkpoint.
    """

    def __init__(
        self,
        problem: Problem[Any],
        starts: Callable[[int, int], list[Json]],
        step_limit: int,
        seed: int,
        record: Path,
        charge: Callable[..., None] = lambda actions, episodes: None,
        on_demonstration: Callable[[], None] = lambda: None,
    ) -> None:
        """`starts(count, draw)` serves `train`. Every board that is shown is appended to `record`.

        `charge(actions=, episodes=)` is called before each request is played, and may raise `Refusal`.
        """
        if (tutor := problem.tutor()) is None:
            raise PlayfieldError(f"the task {problem.task!r} has no demonstrations. Choose another.")
        self._problem, self._tutor, self._starts, self._step_limit = problem, tutor, starts, step_limit
        self._seed, self._record, self._charge, self._on_demonstration = seed, record, charge, on_demonstration
        self._under_way: Counter[int] = Counter()
        """The hashes of the rollouts that are not over. Going on with one costs only its new reply."""
        self._training: list[Json] = []
        self._held_back: list[Json] = []
        self._sizes_after_draw: list[tuple[int, int]] = []
        self._identities: set[bytes] = set()
        self._recorded: set[int] = set()
        self._unwritten: list[bytes] = []
        self._start = lru_cache(4096)(self._make_start)
        if record.exists():
            drop_torn_line(record)

    def demonstrations(self, boards: Sequence[Sequence[Any]], perturbed: Sequence[bool]) -> list[list[dict[str, Json]]]:
        """Return each board's turns to imitate, as `messages`, `prefill` and `reply`. Each is checked to solve it."""
        dialogues, planned = [], []
        for (kind, number), is_perturbed in zip(boards, perturbed, strict=True):
            start, rng = self._start(kind, number), Random(f"{self._seed} demonstrate {number}")
            planned.append((start, self._tutor.demonstrate(start, rng, is_perturbed)))
        self._charge(actions=sum(len(replies) for _, replies in planned), episodes=len(planned))
        self._on_demonstration()
        for start, replies in planned:
            turns, solved = [], False
            with closing(self._problem.new_game(start, 0)) as game:
                for reply, is_imitated in replies:
                    if is_imitated:
                        turns.append(self._observe(game) | {"reply": reply})
                    _, done, solved = game.step(reply)
                    if done:
                        break
            if not solved:
                raise PlayfieldError(f"a demonstration does not solve its board, {start!r}. The problem is at fault.")
            dialogues.append(turns)
        self._flush()
        return dialogues

    def play(self, boards: Sequence[Sequence[Any]], replies: Sequence[Sequence[str]]) -> list[dict[str, Json]]:
        """Play the replies on each board, and return the state that they lead to.

        A state has `return`, `solved` and `over` (terminated or truncated), and unless it is over, the next `messages`
        and `prefill`.
        """
        self._charge_rollouts(boards, replies)
        states = []
        for (kind, number), given in zip(boards, replies, strict=True):
            start, total, done, solved = self._start(kind, number), 0.0, False, False
            limit = min(self._step_limit, self._problem.steps_allowed(start))
            with closing(self._problem.new_game(start, 0)) as game:
                for turn, reply in enumerate(given, 1):
                    try:
                        reward, done, solved = game.step(reply)
                    except InvalidAction:
                        reward, done = 0.0, True
                    total += reward
                    if done := done or turn == limit:
                        break
                state = {"return": round(total, 9), "solved": solved, "over": done}
                states.append(state if done else state | self._observe(game))
            if not done:
                self._under_way[hash((kind, number, *given))] += 1
        self._flush()
        return states

    def _charge_rollouts(self, boards: Sequence[Sequence[Any]], replies: Sequence[Sequence[str]]) -> None:
        continued: Counter[int] = Counter()
        actions = episodes = 0
        for board, given in zip(boards, replies, strict=True):
            if given and continued[before := hash((*board, *given[:-1]))] < self._under_way[before]:
                continued[before] += 1
                actions += 1
            else:
                actions, episodes = actions + len(given), episodes + 1
        self._charge(actions=actions, episodes=episodes)
        self._under_way -= continued

    def _make_start(self, kind: str, number: int) -> Json:
        if kind not in KINDS or number < 0:
            raise Refusal(f"a board is a kind ({', '.join(KINDS)}) and a number from 0.")
        # The pool grows with the number, so the first boards come quickly and a board never depends on earlier calls.
        draws = _FIRST_DRAWS if kind == "held_back" else min(_MOST_DRAWS, _FIRST_DRAWS + number // _BOARDS_PER_DRAW)
        while len(self._sizes_after_draw) < draws:
            self._draw()
        training, held_back = self._sizes_after_draw[draws - 1]
        if not (training and held_back):
            raise PlayfieldError("the task has too few families to hold any back. Loosen the problem's limits.")
        rng = Random(f"{self._seed} {kind} {number}")
        if kind == "held_back":
            start, is_hard = self._held_back[number % held_back], number // held_back % 2 == 1
        else:
            start, is_hard = self._training[rng.randrange(training)], kind == "hard"
        varied = self._tutor.vary(start, rng, is_hard)
        if self._problem.family(varied) != self._problem.family(start):
            raise PlayfieldError(f"a variant of {start!r} is of another family. The problem is at fault.")
        return varied

    def _draw(self) -> None:
        """Add a batch of training starts to the pools. Repeats are dropped, as they are from the scored lists."""
        for start in self._starts(_STARTS_PER_DRAW, len(self._sizes_after_draw)):
            if (identity := self._problem.identity(start)) not in self._identities:
                self._identities.add(identity)
                digest = int.from_bytes(hashlib.sha256(self._problem.family(start)).digest()[:8])
                (self._training if digest % _FAMILIES_PER_HELD_BACK else self._held_back).append(start)
        self._sizes_after_draw.append((len(self._training), len(self._held_back)))

    def _observe(self, game: Any) -> dict[str, Json]:
        """Return the game's prompt, and note its board for the record that the audit reads."""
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
