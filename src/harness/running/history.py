"""What a task had done before it was interrupted, read from its log and from `run.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.running.budget import INTERRUPTIONS
from harness.store.events import drop_torn_line, read_events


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
    if not log.exists():
        return History()
    drop_torn_line(log)
    history = History(**record.get("training", {}))
    # The log is written at once and run.json now and then, so the log is asked for all that it knows.
    counted: dict[str, Any] = {"turns": 0, "tool_calls": 0, "tokens": 0, "estimated_tokens": 0, "cost_usd": 0.0}
    open_call: set[int] = set()
    for event in read_events(log):
        match event["type"]:
            case "message" if "turn" in event:
                history.has_begun, counted["turns"] = True, event["turn"] - 1
            case "tool_call":
                counted["tool_calls"] = max(counted["tool_calls"], event["id"])
                open_call = {event["id"]}
            case "tool_result" if not event.get("cut_short") and event.get("ended_by") != "stop":
                history.finished_calls |= open_call
            case "command_result" if "reply" in event:
                history.finished_calls |= open_call
            case "resume":
                open_call = set()
            case "usage":
                counted["tokens"] += event["tokens"]
                counted["estimated_tokens"] += event["tokens"] * event["estimated"]
                is_known = counted["cost_usd"] is not None and event["cost_usd"] is not None
                counted["cost_usd"] = round(counted["cost_usd"] + event["cost_usd"], 9) if is_known else None
            case "frozen":
                history.frozen[event["name"]] = event["sha256"]
                history.finished_calls |= open_call
            case "served":
                history.episodes_served = max(history.episodes_served, event["episode"] + 1)
            case "stop" if event["reason"] not in (None, *INTERRUPTIONS) and event["turns"] and "failure" not in event:
                history.ending, counted["turns"] = event["reason"], event["turns"]
    history.spent = record.get("spent", {}) | counted
    return history
