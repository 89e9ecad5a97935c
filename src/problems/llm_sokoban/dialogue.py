"""One episode. A step of the engine is a turn, in which a reply makes several moves of Sokoban."""

import re
import reprlib

from PIL.Image import Image

from harness import Game, InvalidAction, Json
from problems.boxoban.large import Start, level_of
from problems.boxoban.rules import Sokoban
from problems.boxoban.solver import solve
from problems.llm_sokoban.prompts import Turn, compact_messages, example_reply, format_board, full_messages
from problems.llm_sokoban.replies import MOVE_NAMES, format_reply, opening_tag, parse_reply
from problems.llm_sokoban.settings import LONGEST_ACTION, LlmSokobanSettings

_SURROGATE = re.compile("[\ud800-\udfff]")


def shortest_moves(start: Start) -> list[int] | None:
    """None for the hard suite's boards, which are too big."""
    return solve(start) if isinstance(start, list) else None


class Dialogue(Game):
    def __init__(self, start: Start, settings: LlmSokobanSettings, max_turns: int, max_moves: int) -> None:
        self._start, self._settings, self._max_turns, self._max_moves = start, settings, max_turns, max_moves
        self._sokoban = Sokoban(level_of(start))
        self._turns = [Turn(self.text(), max_moves)]
        self._replies: list[str] = []
        self._moves = self._format_errors = self._cut_replies = 0
        self._solved = False

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        settings, turn = self._settings, self._turns[-1]
        if settings.prompt == "compact":
            messages = compact_messages(settings, turn.board)
        else:
            messages = full_messages(settings, self._max_turns, self._turns, self._replies)
        single_moves = [format_reply([move], "" if settings.think else None) for move in range(len(MOVE_NAMES))]
        info = {
            "moves_left": turn.moves_left,
            "moves_per_turn": settings.moves_per_turn,
            "prefill": opening_tag(settings.think),
        }
        return messages, single_moves, info

    def step(self, action: Json) -> tuple[float, bool, bool]:
        settings = self._settings
        self._check(action)
        parsed = parse_reply(action[: settings.max_reply_characters], settings.think, settings.moves_per_turn)
        reward = 0.0
        for move in parsed.moves[: self._max_moves - self._moves]:
            gained, _, self._solved = self._sokoban.step(move)
            reward += gained
            self._moves += 1
            if self._solved:
                break
        reward = round(reward, 9)  # The prompt shows it.
        self._replies.append(parsed.text)
        self._format_errors += not parsed.is_well_formed
        self._cut_replies += len(action) > settings.max_reply_characters
        over = self._solved or self._moves == self._max_moves or len(self._replies) == self._max_turns
        self._turns.append(Turn(self.text(), self._max_moves - self._moves, reward, over))
        return reward if parsed.is_well_formed else reward - settings.format_penalty, over, self._solved

    def _check(self, action: Json) -> None:
        if type(action) is not str:
            example = example_reply(self._settings.think)
            raise InvalidAction(f"{reprlib.repr(action)} is not an action. Give a reply as a string, like {example!r}.")
        if len(action) > LONGEST_ACTION:
            raise InvalidAction(f"The reply has {len(action):,} characters. Give at most {LONGEST_ACTION:,}.")
        if _SURROGATE.search(action):
            raise InvalidAction("The reply has a lone surrogate, so it can't be recorded. Give valid Unicode.")

    def text(self) -> str:
        return format_board(self._sokoban.text().split("\n"))

    def picture(self) -> Image:
        return self._sokoban.picture()

    def metrics(self) -> dict[str, float]:
        metrics = self._sokoban.metrics()
        metrics |= {"moves": self._moves, "format_errors": self._format_errors, "cut_replies": self._cut_replies}
        if self._solved and (shortest := shortest_moves(self._start)):
            metrics |= {"optimal_moves": len(shortest), "moves_over_optimal": self._moves / len(shortest)}
        return metrics
