"""Turns moves into replies, and replies into moves. A move is one of Boxoban's actions."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from problems.boxoban.rules import MOVES

MOVE_NAMES = tuple(name.capitalize() for name in MOVES)
SEPARATOR = "||"

_MOVE_OF_WORD = {name: move for move, name in enumerate(MOVES)}
_STRAY_TAG = re.compile(r"</?think>|</?answer>|<\|im_(?:start|end)\|>")
_BETWEEN_BLOCKS = re.compile(r"</think>\s*<answer>")


class Parsed(NamedTuple):
    moves: list[int]
    is_well_formed: bool
    """Whether it has a move, and no unknown word."""
    text: str
    """What the history keeps: the cleaned reply, or the raw one if its blocks were not found."""


def opening_tag(think: bool) -> str:
    """What a sampler may fill in for the model. A reply is read alike with it and without."""
    return "<think>" if think else "<answer>"


def format_reply(moves: Sequence[int], thought: str | None) -> str:
    """With None for a thought, the reply has no think block."""
    return _blocks([MOVE_NAMES[move] for move in moves], thought)


def format_replies(moves: Sequence[int], moves_per_turn: int, thought: str | None) -> list[str]:
    """The fewest replies that make these moves."""
    return [format_reply(moves[n : n + moves_per_turn], thought) for n in range(0, len(moves), moves_per_turn)]


def longest_plain_reply(moves: int) -> int:
    """The characters that so many moves can take, after an empty thought."""
    name = max(MOVE_NAMES, key=len)
    return len(_blocks([name], "")) + (moves - 1) * len(f" {SEPARATOR} {name}")


def parse_reply(reply: str, think: bool, moves_per_turn: int) -> Parsed:
    opening = opening_tag(think)
    is_opened = opening in reply.partition(opening.replace("<", "</"))[0]
    answer, thought = reply.partition(opening)[2] if is_opened else reply, None
    if think:
        thought, *rest = _BETWEEN_BLOCKS.split(answer, maxsplit=1)
        answer, thought = "".join(rest), _cleaned(thought)
    answer, closing, _ = answer.partition("</answer>")
    if not closing:
        return Parsed([], False, reply)
    words = [word for item in _cleaned(answer).split(SEPARATOR) if (word := item.strip())][:moves_per_turn]
    moves = [_MOVE_OF_WORD[word.lower()] for word in words if word.lower() in _MOVE_OF_WORD]
    return Parsed(moves, 0 < len(moves) == len(words), _blocks(words, thought))


def _cleaned(text: str) -> str:
    return _STRAY_TAG.sub("", text).strip()


def _blocks(words: list[str], thought: str | None) -> str:
    answer = f"<answer>{f' {SEPARATOR} '.join(words)}</answer>"
    return answer if thought is None else f"<think>{thought}</think>{answer}"
