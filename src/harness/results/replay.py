"""An episode, rebuilt from its start and its actions."""

import io
import math
from contextlib import closing, suppress
from functools import partial
from typing import Any

import msgspec

from harness.engine.episode import FAULTS, short_hash
from harness.errors import InvalidAction, Unreadable
from harness.problem import Game, Problem
from harness.results.memory import Recent
from harness.results.plain import decode, number, whole
from harness.results.rules import playing

_LARGEST_START = 64 << 10
_MOST_STEPS = 100_000
_PICTURES_KEPT = 512
_PICTURES_BEHIND = 12


def begin(problem: Problem[Any], start: Any, noise_seed: Any) -> Game:
    if len(msgspec.json.encode(start)) > _LARGEST_START:
        raise Unreadable(f"its start is larger than {_LARGEST_START >> 10} KB, and is not drawn")
    return problem.new_game(start, noise_seed)


def png(game: Game) -> bytes:
    content = io.BytesIO()
    game.picture().save(content, "PNG", compress_level=3)
    return content.getvalue()


class _Cursor:
    """A game that is kept at the step last asked for. Games only go forward, so going back begins again."""

    def __init__(self, problem: Problem[Any], row: dict[str, Any]) -> None:
        self._problem, self._row = problem, row
        self._game: Game | None = None
        self.step = 0

    def at(self, step: int) -> Game:
        if step < self.step:
            self.close()
        if self._game is None:
            self._game = begin(self._problem, self._row["start"], self._row["noise_seed"])
        while self.step < step:
            self._game.step(self._row["actions"][self.step])
            self.step += 1
        return self._game

    def close(self) -> None:
        game, self._game, self.step = self._game, None, 0
        if game is not None:
            game.close()


class Replay:
    def __init__(self, problem: Problem[Any], row: dict[str, Any]) -> None:
        self.row = row
        self.steps: list[dict[str, Any]] = [
            {"step": 0, "action": None, "reward": None, "total_reward": 0.0, "done": False, "solved": False}
        ]
        """The start, and then one entry for each action."""
        # Text and pictures are asked for in any order, and must not send one another back to the start.
        self._drawn, self._read = _Cursor(problem, row), _Cursor(problem, row)
        self._pictures = Recent(_PICTURES_KEPT)
        with playing("the episode cannot be rebuilt"), closing(begin(problem, row["start"], row["noise_seed"])) as game:
            self.mismatch = self._play(game) or self._difference(game)
            """How the replay differs from the record, if it does."""
        self.steps[-1]["done"] = True

    def __len__(self) -> int:
        return len(self.steps)

    def picture(self, step: int) -> bytes:
        """The game after this many actions, as a PNG."""
        with playing("the picture cannot be drawn"):
            return self._pictures.get(self._checked(step), lambda: self._draw(step))

    def text(self, step: int) -> str:
        with playing("the game cannot be shown"):
            return whole(self._read.at(self._checked(step)).text())

    def observation(self, step: int) -> dict[str, Any]:
        with playing("the game cannot be shown"):
            frame, available_actions, info = self._read.at(self._checked(step)).observe()
            return decode(msgspec.json.encode({"frame": frame, "available_actions": available_actions, "info": info}))

    def close(self) -> None:
        """Release the games. They are begun again if more is asked for."""
        with suppress(Unreadable), playing("the game cannot be closed"):
            self._drawn.close()
            self._read.close()

    def _checked(self, step: int) -> int:
        if not 0 <= step < len(self):
            raise Unreadable(f"the episode has steps 0 to {len(self) - 1}, and no step {step}")
        return step

    def _draw(self, step: int) -> bytes:
        if step < self._drawn.step:  # Whoever steps back will do so again.
            for earlier in range(max(0, step - _PICTURES_BEHIND), step):
                self._pictures.get(earlier, partial(self._png, earlier))
        return self._png(step)

    def _png(self, step: int) -> bytes:
        return png(self._drawn.at(step))

    def _play(self, game: Game) -> str | None:
        total, actions = 0.0, self.row["actions"]
        for step, action in enumerate(actions, 1):
            if self.steps[-1]["done"]:
                return f"it has {len(actions)} actions, and ends after {step - 1}"
            if step > _MOST_STEPS:
                return f"only the first {_MOST_STEPS:,} of its {len(actions):,} actions are played"
            try:
                reward, done, solved = game.step(action)
            except InvalidAction:
                return f"action {step - 1} is not an action of the game"
            total += reward
            figures = {"reward": number(float(reward)), "total_reward": number(round(float(total), 9))}
            self.steps.append({"step": step, "action": action, **figures, "done": bool(done), "solved": bool(solved)})
        return None

    def _difference(self, game: Game) -> str | None:
        row, last = self.row, self.steps[-1]
        outcome = "solved" if last["solved"] else "unsolved"
        if row["outcome"] not in (outcome, *FAULTS):
            return f"it is recorded as {row['outcome']}, and replays as {outcome}"
        recorded = number(row.get("return"))
        if recorded is not None and not math.isclose(recorded, last["total_reward"], abs_tol=1e-6):
            return f"its return is recorded as {recorded}, and replays as {last['total_reward']}"
        if row.get("last_frame") != short_hash(game.observe()[0]):
            return "its last frame is not the recorded one: the engine or the processor may differ"
        return None
