"""Runs: a folder's subfolders, and a row for each task of each run."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from harness import InputError, StoredRun, StoredTask, unknown_name
from viewer.places import SelectionInUrl
from viewer.settings import distinctions

router = APIRouter()
_ROWS_A_PAGE = 100


@dataclass(frozen=True)
class Row:
    run: StoredRun
    task: StoredTask | None
    """None for a run that can't be read."""

    @property
    def state(self) -> str:
        return (self.task or self.run).state

    @property
    def final(self) -> dict[str, Any]:
        return (self.task and self.task.final) or {}

    def spent(self, name: str) -> float | None:
        return self.task.spent.get(name) if self.task else None

    @property
    def seconds(self) -> float | None:
        return self.run.seconds if len(self.run.tasks) == 1 else self.spent("seconds")


_ORDERS: dict[str, Callable[[Row], Any]] = {
    "run": lambda row: row.run.id,
    "agent": lambda row: row.run.label,
    "task": lambda row: row.task and f"{row.run.problem}/{row.task.name}",
    "state": lambda row: row.state,
    "score": lambda row: row.final.get("solve_rate"),
    "time": lambda row: row.seconds,
    "tokens": lambda row: row.spent("tokens"),
    "cost": lambda row: row.spent("cost_usd"),
    "started": lambda row: row.run.started,
}


@router.get("/")
def browse(
    selection: SelectionInUrl, state: str = "", sort: str = "-started", page: Annotated[int, Query(ge=1)] = 1
) -> Response:
    if (order := _ORDERS.get(sort.removeprefix("-"))) is None:
        raise InputError(unknown_name("order", sort, _ORDERS))
    rows = [row for run in selection.runs for row in _rows(run)]
    states = Counter(row.state for row in rows)
    rows = [row for row in rows if state in ("", row.state)]
    known = sorted((row for row in rows if order(row) is not None), key=order, reverse=sort.startswith("-"))
    rows = known + [row for row in rows if order(row) is None]
    pages = max(1, -(-len(rows) // _ROWS_A_PAGE))
    page = min(page, pages)
    return selection.render(
        "Runs",
        "browse.html",
        rows=rows[(page - 1) * _ROWS_A_PAGE : page * _ROWS_A_PAGE],
        distinctions=distinctions(selection.in_folder),
        has_usage=any(row.spent("tokens") for row in rows),
        subfolders=_subfolders(selection.folder, selection.runs),
        states=states,
        state=state,
        sort=sort,
        page=page,
        pages=pages,
        live=True,
    )


def _rows(run: StoredRun) -> list[Row]:
    return [Row(run, task) for task in run.tasks.values()] or [Row(run, None)]


def _subfolders(folder: str, runs: list[StoredRun]) -> dict[str, list[StoredRun]]:
    """The one with the newest run first."""
    found = defaultdict(list)
    for run in runs:
        if below := run.experiment.removeprefix(folder).strip("/"):
            found[f"{folder}/{below.partition('/')[0]}".lstrip("/")].append(run)
    return found
