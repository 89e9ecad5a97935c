"""Pages of `events.jsonl`, addressed by byte offset, so that no page costs more for lying deep in the file."""

import heapq
import re
from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterator
from typing import Any

from harness.errors import NewerFormat
from harness.results import lines
from harness.results.masking import MaskedFile
from harness.results.plain import decode
from harness.store.events import FORMAT
from harness.store.files import check_format

LONGEST_EVENT = 4 << 20
_LARGEST_PAGE = 4 << 20
_MOST_TYPES = 1000
_HEAD = re.compile(rb'\{"format": ?%d, ?"time": ?[0-9.]+, ?"type": ?"(\w+)"' % FORMAT)
_HEAD_LENGTH = 128
_LARGEST_BLOCK = 1 << 20

Event = dict[str, Any]
Offsets = dict[str, "array[int]"]


def read_event(file: MaskedFile, start: int, end: int) -> Event:
    try:
        if end - start > LONGEST_EVENT:
            raise ValueError(f"it is longer than {LONGEST_EVENT >> 20} MB")
        event = decode(file.at(start, end - start))
        check_format(event, "it", FORMAT)
        if not isinstance(event.get("type"), str):
            raise ValueError("it has no type")
    except (ValueError, NewerFormat) as error:
        event = {"type": "unreadable", "reason": str(error), "size": end - start}
    return event | {"offset": start, "end": end}


class TypeIndex(lines.LineIndex[Offsets]):
    """Where the events of each type begin."""

    def empty(self) -> Offsets:
        return {}

    def add(self, known: Offsets, file: MaskedFile, start: int, end: int) -> None:
        head = _HEAD.match(file.unmasked(start, _HEAD_LENGTH))
        kind = head[1].decode() if head else read_event(file, start, end)["type"]
        if kind in known:
            known[kind].append(start)
        elif len(known) < _MOST_TYPES:
            known[kind] = array("q", [start])

    def skim(self, known: Offsets, file: MaskedFile, start: int) -> int:
        """Lines that begin as `EventLog` begins them, and are of a type seen before, need no parsing."""
        appenders, size = {kind.encode(): offsets.append for kind, offsets in known.items()}, _HEAD_LENGTH * 32
        while True:
            block, at = file.unmasked(start, max(0, min(size, file.size - start))), 0
            while (head := _HEAD.match(block, at)) and (append := appenders.get(head[1])):
                if not (end := block.find(b"\n", at) + 1):
                    break
                append(start + at)
                at = end
            if not at:
                return start
            start, size = start + at, min(2 * size, _LARGEST_BLOCK)


def event_at(file: MaskedFile, offset: int) -> Event:
    return read_event(file, *lines.line_at(file, offset))


def of_types(file: MaskedFile, known: Offsets, types: Collection[str], bound: int, backward: bool) -> Iterator[Event]:
    """The events that begin at or after `bound`; or, last first, those that begin before it."""

    def offsets(found: "array[int]") -> Iterator[int]:
        at = bisect_left(found, bound)
        return map(found.__getitem__, range(at - 1, -1, -1) if backward else range(at, len(found)))

    for offset in heapq.merge(*(offsets(known[kind]) for kind in set(types) if kind in known), reverse=backward):
        if (event := event_at(file, offset))["type"] in types:
            yield event


def page(
    file: MaskedFile, index: TypeIndex, after: int | None, before: int | None, limit: int, types: Collection[str] | None
) -> dict[str, Any]:
    is_backward = before is not None
    asked = max(after or 0, 0) if before is None else before
    bound = file.size if asked < 0 else min(asked, file.size)
    found: Iterator[Event]
    if types is None:
        spans = (lines.backward if is_backward else lines.forward)(file, bound)
        found = (read_event(file, *span) for span in spans)
    else:
        known = index.read(file)
        found = of_types(file, known, types, bound, is_backward)
    events: list[Event] = []
    weight, is_cut = 0, False
    for event in found:
        if is_cut := len(events) >= max(1, limit) or weight >= _LARGEST_PAGE:
            break
        events.append(event)
        weight += event["end"] - event["offset"]
    if is_backward:
        events.reverse()
    nowhere = 0 if is_backward else bound
    start, end = (events[0]["offset"], events[-1]["end"]) if events else (nowhere, nowhere)

    def has_more(offset: int, backward: bool) -> bool:
        if types is not None:
            return next(of_types(file, known, types, offset, backward), None) is not None
        return offset > 0 if backward else next(lines.forward(file, offset), None) is not None

    return {
        "events": events,
        "start": start,
        "end": end,
        "size": file.size,
        "more_before": is_cut if is_backward else has_more(start, True),
        "more_after": has_more(end, False) if is_backward else is_cut,
    }
