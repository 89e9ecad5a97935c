"""The words of the dialogue, as pure functions. With `info_mode=minimal` they hold no rule."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from problems.boxoban.rules import CELL_NAMES, CHARACTERS, Level
from problems.llm_sokoban.replies import MOVE_NAMES, SEPARATOR, format_reply
from problems.llm_sokoban.settings import LlmSokobanSettings

Message: TypeAlias = dict[str, str]

SYMBOLS = "#_O√XPS"
"""In the order of Boxoban's cell codes."""
LEGEND = ", ".join(f"{symbol} {name}" for symbol, name in zip(SYMBOLS, CELL_NAMES, strict=True))

_TO_SYMBOLS = str.maketrans(CHARACTERS, SYMBOLS)
_SYSTEM = "You play a puzzle, turn by turn. Keep exactly to the reply format that you are given."
_RULES = (
    "This is Sokoban: get every box onto a goal. Walking into a box pushes it one cell, unless a wall or another "
    "box is behind it. A box cannot be pulled. A blocked move changes nothing, and still counts."
)


class Turn(NamedTuple):
    """What the player is told before a reply."""

    board: str
    moves_left: int
    reward: float | None = None
    """Of the turn before, without its format penalty."""
    is_over: bool = False


def format_board(level: Level) -> str:
    return "\n".join(level).translate(_TO_SYMBOLS)


def example_reply(think: bool) -> str:
    return format_reply([0, 2], "your reasoning" if think else None)


def compact_messages(settings: LlmSokobanSettings, board: str) -> list[Message]:
    rules = f"Push each box onto a goal. {LEGEND}. " if settings.info_mode == "informative" else ""
    instruction = (
        f"{rules}Give up to {settings.moves_per_turn} of {', '.join(MOVE_NAMES)}, as in {example_reply(settings.think)}"
    )
    return [{"role": "system", "content": instruction}, {"role": "user", "content": board}]


def full_messages(
    settings: LlmSokobanSettings, max_turns: int, turns: Sequence[Turn], replies: Sequence[str]
) -> list[Message]:
    """`replies` answer all of `turns` but the last."""
    first = max(0, len(turns) - (settings.history_turns or len(turns)))
    opening = f"{_instructions(settings, max_turns, turns[0].moves_left)}\n\n{_turn(settings, first, turns[first])}"
    messages = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": opening}]
    for index in range(first + 1, len(turns)):
        feedback = f"Reward: {turns[index].reward:g}\n\n{_turn(settings, index, turns[index])}"
        messages += [{"role": "assistant", "content": replies[index - 1]}, {"role": "user", "content": feedback}]
    return messages


def fixed_texts(settings: LlmSokobanSettings, max_moves: int) -> list[str]:
    """The stretches of a prompt that are the same on every board."""
    if settings.prompt == "compact":
        return [compact_messages(settings, "")[0]["content"]]
    instructions = _instructions(settings, settings.max_turns, max_moves)
    return [_SYSTEM, instructions, "Reward: ", "\n\nTurn ", "\nMoves left: ", _reminder(settings)]


def _instructions(settings: LlmSokobanSettings, max_turns: int, max_moves: int) -> str:
    rules = f"{_RULES}\nSymbols: {LEGEND}.\n" if settings.info_mode == "informative" else ""
    return (
        f"{rules}The moves are {', '.join(MOVE_NAMES)}. "
        f"Make up to {settings.moves_per_turn} in a turn, with {SEPARATOR} between them. "
        f"Limits in all: moves {max_moves}, turns {max_turns}.\n"
        f"An example reply: {example_reply(settings.think)}"
    )


def _turn(settings: LlmSokobanSettings, index: int, turn: Turn) -> str:
    if turn.is_over:
        return f"The game is over.\n{turn.board}"
    return f"Turn {index + 1}\n{turn.board}\nMoves left: {turn.moves_left}{_reminder(settings)}"


def _reminder(settings: LlmSokobanSettings) -> str:
    form = "<think>...</think><answer>...</answer>" if settings.think else "<answer>...</answer>"
    return f". Reply as {form} and be brief: text past {settings.max_reply_characters} characters is lost."
