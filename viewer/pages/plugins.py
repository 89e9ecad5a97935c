"""The pages that plugins add: as a tab, or beneath a command."""

from fastapi import APIRouter, Request, Response

from harness import Block, StoredTask, Unreadable
from viewer.places import TaskInUrl, render_task
from viewer.rendering import render
from viewer.task_data import TaskData, draw, panels_of

router = APIRouter()


@router.get("/run/panel")
def as_tab(request: Request, task: TaskInUrl, name: str, choice: str | None = None) -> Response:
    return render_task(request, name, task, "panel.html", panel=name, blocks=_blocks(task, name, choice))


@router.get("/part/panel")
def in_place(request: Request, task: TaskInUrl, name: str, choice: str | None = None) -> Response:
    return render(request, "parts/panel.html", task=task, panel=name, blocks=_blocks(task, name, choice))


def _blocks(task: StoredTask, name: str, choice: str | None) -> list[Block]:
    data = TaskData(task, choice)
    pages = [draw(panel, panel.page, data) for panel in panels_of(task) if panel.title == name and panel.page]
    if not pages:
        raise Unreadable(f"None of this run's plugins that are installed here has a panel called {name!r}.")
    return [block for page in pages for block in page.blocks]
