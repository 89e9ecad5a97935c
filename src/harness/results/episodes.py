"""The rows of `episodes.jsonl`, by index."""

import sys
from typing import Any, NamedTuple

from harness.engine.episode import FORMAT, OUTCOMES, short_hash
from harness.errors import Unreadable
from harness.results.lines import LineIndex
from harness.results.masking import MaskedFile
from harness.results.plain import decode_versioned, number, text

_LONGEST_ROW = 32 << 20
UNREADABLE = "unreadable"


class Brief(NamedTuple):
    """What a list shows of an episode, and where the rest is."""

    start: int
    end: int
    outcome: str = UNREADABLE
    steps: float | None = None
    decisions: float | None = None
    total_reward: float | None = None
    difficulty: str | None = None
    optimal_steps: float | None = None
    start_id: str | None = None
    has_notes: bool = False

    def shown(self, index: int) -> dict[str, Any]:
        fields = self._asdict()
        del fields["start"], fields["end"]
        return {"index": index, "return": fields.pop("total_reward"), **fields}


def read_row(file: MaskedFile, start: int, end: int, index: int) -> dict[str, Any]:
    if end - start > _LONGEST_ROW:
        raise Unreadable(f"episode {index} is longer than {_LONGEST_ROW >> 20} MB")
    row = decode_versioned(file.at(start, end - start), f"episode {index}", FORMAT)
    if row.get("outcome") not in OUTCOMES or "start" not in row or not isinstance(row.get("actions"), list):
        raise Unreadable(f"episode {index} lacks its outcome, its start or its actions")
    return row


class EpisodeIndex(LineIndex[list[Brief]]):
    def empty(self) -> list[Brief]:
        return []

    def add(self, known: list[Brief], file: MaskedFile, start: int, end: int) -> None:
        try:
            row = read_row(file, start, end, len(known))
        except Unreadable:
            known.append(Brief(start, end))
            return
        difficulty = text(row.get("difficulty"))
        known.append(
            Brief(
                start,
                end,
                sys.intern(row["outcome"]),
                number(row.get("steps")),
                number(row.get("decisions")),
                number(row.get("return")),
                difficulty and sys.intern(difficulty[:200]),
                number(row.get("optimal_steps")),
                short_hash(row["start"]),
                bool(row.get("notes")),
            )
        )
