"""Audit: the findings against a task. It is made on request, since a stored one could be stale or forged."""

from fastapi import APIRouter, Request, Response

from viewer.places import TaskInUrl, render_task
from viewer.rendering import render

router = APIRouter()


@router.get("/run/audit")
def audit(request: Request, task: TaskInUrl) -> Response:
    return render_task(request, "Audit", task)


@router.get("/part/audit")
def findings(request: Request, task: TaskInUrl, full: bool = False, line: bool = False) -> Response:
    """Apart from the page, because it reads the workspace and the transcript."""
    template = "parts/audit_line.html" if line else "parts/audit.html"
    return render(request, template, task=task, audit=task.audit(short=not full))
