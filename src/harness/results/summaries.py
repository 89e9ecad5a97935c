"""Reads `summary.json`, and lets none through whose fields are not what the format says."""

from typing import Annotated, Any

import msgspec

from harness.errors import Unreadable
from harness.results.folder import Folder
from harness.store.receipt import SUMMARY
from harness.store.summary import FORMAT

_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]
_Rate = Annotated[float, msgspec.Meta(ge=0, le=1)]


class _Group(msgspec.Struct):
    episodes: _Count
    solved: _Count
    optimality: dict[str, float] | None = None


class _Summary(msgspec.Struct):
    problem: str
    task: str
    split: str
    held_out: bool
    episodes: _Count
    distinct_starts: _Count
    solved: _Count
    solve_rate: _Rate
    interval: tuple[_Rate, _Rate]
    mean_return: float
    steps: _Count
    decisions: _Count
    seconds: float
    sandbox: str | bool
    controller_sha256: str
    outcomes: dict[str, _Count]
    distinct_families: _Count = 0
    by_difficulty: dict[str, _Group] = {}
    metrics: dict[str, float | None] = {}
    optimality: dict[str, float] | None = None


def read_summary(folder: Folder, score: str) -> dict[str, Any]:
    summary = folder.document(f"{score}/{SUMMARY}", FORMAT)
    try:
        msgspec.convert(summary, _Summary)
    except (msgspec.ValidationError, OverflowError) as error:
        raise Unreadable(f"{score}/{SUMMARY} is damaged: {error}") from None
    return summary


def marks(summary: dict[str, Any]) -> list[str]:
    """What a reader must know before quoting the score."""
    applies = {
        "unsandboxed": not summary["sandbox"],
        "not_held_out": not summary["held_out"],
        "live_game": summary.get("live"),
        "example_given": summary.get("example_given"),
    }
    return [mark for mark, is_true in applies.items() if is_true]
