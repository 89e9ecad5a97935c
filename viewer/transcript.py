"""Folds a stretch of events into the items of a conversation."""

from dataclasses import dataclass, field
from typing import Any

from harness import StoredTask
from viewer.formats import is_number, mapping, text
from viewer.markup import language_of

Event = dict[str, Any]

_ITEMS_A_PAGE, _EVENTS_A_PAGE, _BYTES_A_PAGE = 120, 10_000, 1 << 20
_ITEMS_BEFORE_A_JUMP = 6
_MARKDOWN_A_PAGE = 100_000
LONGEST_TEXT = 20_000
_SHOWN = {"message", "reasoning", "tool_call", "command", "stop", "error", "retry", "refusal", "notice", "resume"}
_SHOWN |= {"unreadable", "final_choice", "score"}
_BOOKKEEPING = {"frozen", "metrics"}
_MAIN_ARGUMENTS = ("command", "cmd", "code", "content", "patch", "input", "new_string")
_NAMING_ARGUMENTS = ("file_path", "path", "command", "cmd", "pattern", "query", "code", "description")


@dataclass
class Item:
    kind: str
    """An event's type, or `minor` for a run of those that are only counted."""
    event: Event
    result: Event | None = None
    score: Event | None = None
    """What a command's submission scored."""
    minor: dict[str, list[Event]] = field(default_factory=dict)
    as_markdown: bool = True


@dataclass
class Stretch:
    events: list[Event]
    start: int
    end: int
    size: int
    more_before: bool
    more_after: bool


def read_forwards(task: StoredTask, offset: int) -> Stretch:
    """Goes on until there is a page's worth to show, since thousands of events may fold into one line."""
    stretch = _stretch(task.events(after=offset, limit=_ITEMS_A_PAGE))
    while stretch.more_after and not _is_full(stretch):
        more = _stretch(task.events(after=stretch.end, limit=_ITEMS_A_PAGE))
        stretch.events += more.events
        stretch.end, stretch.more_after = more.end, more.more_after
    return stretch


def read_backwards(task: StoredTask, offset: int, items: int = _ITEMS_A_PAGE) -> Stretch:
    stretch = _stretch(task.events(before=offset, limit=items))
    while stretch.more_before and not _is_full(stretch, items):
        more = _stretch(task.events(before=stretch.start, limit=max(items, len(stretch.events) // 4)))
        stretch.events[:0] = more.events
        stretch.start, stretch.more_before = more.start, more.more_before
    return stretch


def read_around(task: StoredTask, offset: int) -> Stretch:
    stretch, lead = read_forwards(task, offset), read_backwards(task, offset, _ITEMS_BEFORE_A_JUMP)
    if lead.events and lead.end <= stretch.start:
        stretch.events[:0] = lead.events
        stretch.start, stretch.more_before = lead.start, lead.more_before
    return stretch


def _stretch(page: dict[str, Any]) -> Stretch:
    return Stretch(list(page["events"]), *(page[key] for key in ("start", "end", "size", "more_before", "more_after")))


def _is_full(stretch: Stretch, items: int = _ITEMS_A_PAGE) -> bool:
    if len(stretch.events) >= _EVENTS_A_PAGE or stretch.end - stretch.start >= _BYTES_A_PAGE:
        return True
    return sum(str(event.get("type")) in _SHOWN for event in stretch.events) >= items


def fold(events: list[Event]) -> list[Item]:
    """Results join their calls, in whatever order they come. One whose call is on another page stands alone."""
    items: list[Item] = []
    calls: dict[str, Item] = {}
    command, markdown_left = None, _MARKDOWN_A_PAGE
    for event in events:
        kind = str(event.get("type"))
        if kind == "tool_result" and (call := calls.pop(str(event.get("id")), None)):
            call.result = event
        elif kind == "command_result" and command:
            command.result, command = event, None
        elif kind == "score" and command and not command.score:
            command.score = event
        elif kind in ("tool_result", "command_result"):
            items.append(Item(kind.replace("tool_result", "tool_call").removesuffix("_result"), event, result=event))
        elif kind in _SHOWN:
            items.append(item := Item(kind, event))
            if kind == "tool_call":
                calls[str(event.get("id"))] = item
            elif kind == "command":
                command = item
            elif kind in ("message", "reasoning"):
                markdown_left -= min(LONGEST_TEXT, len(text(event.get("text"))))
                item.as_markdown = markdown_left > 0
            elif kind in ("stop", "resume"):
                command = None
        elif kind not in _BOOKKEEPING:
            if not items or items[-1].kind != "minor":
                items.append(Item("minor", event))
            items[-1].minor.setdefault(kind, []).append(event)
    return items


def total(events: list[Event], name: str) -> float | None:
    """None if any part is unknown."""
    values: list[Any] = [event.get(name) for event in events]
    return sum(values) if all(map(is_number, values)) else None


def excerpt(event: Event) -> str:
    """How a text begins, after its title."""
    lines = text(event.get("text", ""))[:400].strip().split("\n")
    return " ".join(lines[len(lines) > 1 and lines[0].startswith("#") :]).replace("**", "")


def headline(call: Event) -> str:
    """The one line that says most about a tool call."""
    given = call.get("input", "")
    named = next((mapping(given)[name] for name in _NAMING_ARGUMENTS if name in mapping(given)), given)
    if isinstance(named, list):
        named = " ".join(map(str, named))
    lines = (named if isinstance(named, str) else str(named)).strip()[:400].split("\n")
    return lines[0][:200] + (" …" if len(lines) > 1 else "")


def call_input(call: Event) -> list[tuple[str, str, str]]:
    """A tool call's input as (label, text, language), with code out of its JSON quotes."""
    given = call.get("input")
    if not isinstance(given, dict):
        return [("", text(given), "bash" if isinstance(given, str) else "json")]
    file_language = language_of(str(given.get("file_path") or given.get("path") or ""))
    languages = {"command": "bash", "cmd": "bash", "code": "python", "patch": "diff"}
    long = [
        name for name, value in given.items() if isinstance(value, str) and (name in _MAIN_ARGUMENTS or "\n" in value)
    ]
    rest = {name: value for name, value in given.items() if name not in long}
    parts = [("", text(rest), "json")] if rest or not long else []
    return parts + [(name if len(given) > 1 else "", given[name], languages.get(name, file_language)) for name in long]


def verdict(result: Any) -> str:
    """How a framework command went, where its reply says so."""
    reply = mapping(mapping(result).get("reply"))
    said = [reply.get("stop_reason") or reply.get("status"), reply.get("message")]
    return ": ".join(part[:200] for part in said if isinstance(part, str))
