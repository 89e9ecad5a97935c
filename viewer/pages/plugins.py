"""The tabs that plugins add."""

from fastapi import APIRouter, Request, Response

from harness import Unreadable
from viewer.places import TaskInUrl, render_task
from viewer.task_data import TaskData, drawn, panels_of

router = APIRouter()


@router.get("/run/panel")
def panel(request: Request, task: TaskInUrl, name: str, choice: str | None = None) -> Response:
    pages = [panel.page for panel in panels_of(task) if panel.title == name and panel.page]
    if not pages:
        raise Unreadable(f"None of this run's plugins that are installed here has a panel called {name!r}.")
    blocks = [block for page in pages for block in drawn(name, page, TaskData(task, choice))]
    return render_task(request, name, task, "panel.html", blocks=blocks)
