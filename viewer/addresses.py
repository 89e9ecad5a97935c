"""Builds the viewer's addresses. Whatever a run names goes in the query, so it can't change the path."""

from typing import Any
from urllib.parse import urlencode

from fastapi import Request

from harness import StoredTask


def url(path: str, /, **query: Any) -> str:
    """Leaves out what is None or empty. A trailing underscore is dropped, for `in_`."""
    given = {name.rstrip("_"): value for name, value in query.items() if value not in (None, "", [])}
    return f"{path}?{urlencode(given, doseq=True, safe='/', errors='replace')}" if given else path


def task_url(path: str, task: StoredTask, /, **query: Any) -> str:
    return url(path, run=task.run.id, task=task.name, **query)


def changed(request: Request, path: str | None = None, /, **changes: Any) -> str:
    """This request's address, with some of its query replaced."""
    query = {name: list(filter(None, request.query_params.getlist(name))) for name in request.query_params}
    return url(path or request.url.path, **(query | {name.rstrip("_"): value for name, value in changes.items()}))
