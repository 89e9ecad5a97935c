"""What a task had done before it was interrupted, read from its log and from `run.json`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from harness.running.budget import INTERRUPTIONS
from harness.store.events import drop_torn_line, read_events
from harness.store.files import MALFORMED, Damaged
from harness.store.record import Amount, Count


@dataclass
class History:
    """A new task's is empty."""

    spent: dict[str, Any] = field(default_factory=dict)
    """The turn that was under way is not among its turns."""
    has_begun: bool = False
    """Whether the agent was sent a message."""
    ending: str | None = None
    """Why the agent stopped, if it has for good."""
    finished_calls: set[int] = field(default_factory=set)
    """The tool calls that ran to their end, or far enough to submit or to complete a command."""
    frozen: dict[str, str] = field(default_factory=dict)
    """The hash of each controller that was copied whole, by its score's name."""
    episodes_served: int = 0
    draws: int = 0
    explored: dict[str, float] = field(default_factory=dict)


def read_history(log: Path, record: dict[str, Any]) -> History:
    """A log that has lost what `run.json` knows of is refused: the agent would get its budget and its tries anew."""
    try:
        if log.exists():
            drop_torn_line(log)
        history = _read(read_events(log) if log.exists() else (), record)
        if unknown := record.get("scores", {}).keys() - history.frozen.keys():
            raise Damaged(f"{log.name} does not say what {min(unknown)} played")
        if record.get("spent", {}).get("tool_calls") and not history.has_begun:
            raise Damaged(f"{log.name} has lost the agent's work")
    except (Damaged, *MALFORMED) as error:
        cause = error if isinstance(error, Damaged) else f"an event in {log.name} is not in its format ({error})"
        raise Damaged(f"{log.parent} is damaged: {cause}. Mend it, or start a new run.") from error
    return history


def _read(events: Iterable[dict[str, Any]], record: dict[str, Any]) -> History:
    training = record.get("training", {})
    history = History(draws=training.get("draws", 0), explored=training.get("explored", {}))
    # The log is written at once and run.json now and then, so the log is asked for all that it knows.
    counted: dict[str, Any] = {"turns": 0, "tool_calls": 0, "tokens": 0, "estimated_tokens": 0, "cost_usd": 0.0}
    open_call: set[int] = set()
    for event in events:
        match event["type"]:
            case "message" if "turn" in event:
                history.has_begun, counted["turns"] = True, _count(event["turn"]) - 1
            case "tool_call":
                counted["tool_calls"] = max(counted["tool_calls"], _count(event["id"]))
                open_call = {event["id"]}
            case "tool_result" if not event.get("cut_short") and event.get("ended_by") != "stop":
                history.finished_calls |= open_call
            case "command_result" if "reply" in event:
                history.finished_calls |= open_call
            case "resume":
                open_call = set()
            case "usage":
                counted["tokens"] += _count(event["tokens"])
                counted["estimated_tokens"] += event["tokens"] * bool(event["estimated"])
                costs = counted["cost_usd"], msgspec.convert(event["cost_usd"], Amount | None)
                counted["cost_usd"] = None if None in costs else round(sum(costs), 9)
            case "frozen":
                history.frozen[event["name"]] = event["sha256"]
                history.finished_calls |= open_call
            case "served":
                history.episodes_served = max(history.episodes_served, _count(event["episode"]) + 1)
            case "stop" if event["reason"] not in (None, *INTERRUPTIONS) and event["turns"] and "failure" not in event:
                history.ending, counted["turns"] = msgspec.convert(event["reason"], str), _count(event["turns"])
    history.spent = record.get("spent", {}) | counted
    return history


def _count(value: Any) -> int:
    count: int = msgspec.convert(value, Count)
    return count
