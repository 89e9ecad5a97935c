"""Conversation: the transcript, a page at a time, and a list of its commands to jump to."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from harness import StoredTask, Unreadable
from viewer import transcript
from viewer.formats import instant
from viewer.places import TaskInUrl, render_task
from viewer.rendering import render
from viewer.task_data import command_links, panels_of

router = APIRouter()
_JUMPS_AT_ONCE = 1500
_NAMES = ("excerpt", "headline", "call_input", "total", "verdict", "LONGEST_TEXT")
_HELPERS = {name: getattr(transcript, name) for name in _NAMES}
Offset = Annotated[int | None, Query(ge=0, lt=1 << 62)]


@router.get("/run/conversation")
def conversation(
    request: Request, task: TaskInUrl, after: Offset = None, before: Offset = None, at: Offset = None, end: bool = False
) -> Response:
    if task.state == "dry_run":
        prompt = task.read("prompt.md").decode(errors="replace")
        return render_task(request, "Conversation", task, "dry_run.html", prompt=prompt, **task.files("workspace"))
    if end or before is not None:
        stretch = transcript.read_backwards(task, -1 if end or before is None else before)
    else:
        stretch = transcript.read_forwards(task, after or 0) if at is None else transcript.read_around(task, at)
    items = transcript.fold(stretch.events)
    shown = {"stretch": stretch, "items": items, "began": _began(task), "follows": end, "panels": panels_of(task)}
    return render_task(request, "Conversation", task, command_links=command_links, **shown, **_HELPERS)


def _began(task: StoredTask) -> float:
    started = instant(task.run.started)
    return started.timestamp() if started else 0


def _event(task: StoredTask, offset: int) -> dict[str, Any]:
    for event in task.events(after=offset, limit=1)["events"]:
        return dict(event)
    raise Unreadable("The transcript has no event there.")


@router.get("/part/jumps")
def jumps(request: Request, task: TaskInUrl, after: Offset = None) -> Response:
    """Apart from the page, because it reads the whole transcript."""
    page = task.events(after=after or 0, limit=_JUMPS_AT_ONCE, types={"command", "command_result", "score"})
    items = [item for item in transcript.fold(page["events"]) if item.event["type"] != "command_result"]
    return render(request, "parts/jumps.html", task=task, items=items, page=page, began=_began(task))


@router.get("/part/call")
def call(request: Request, task: TaskInUrl, at: Offset) -> Response:
    """A tool call's input, highlighted. That is slow, so it waits until the call is unfolded."""
    return render(request, "parts/call.html", task=task, event=_event(task, at or 0), **_HELPERS)


@router.get("/run/event")
def event(request: Request, task: TaskInUrl, at: Offset) -> Response:
    return render_task(request, "Conversation", task, "event.html", event=_event(task, at or 0), live=False)
