"""Overview: a task's score, and all that a sceptic asks about it."""

import shlex
from contextlib import suppress

import yaml
from fastapi import APIRouter, Request, Response

from harness import StoredTask, Unreadable
from viewer.addresses import task_url
from viewer.charts import curve_plots, points_of, progress_plot
from viewer.places import TaskInUrl, find_task, render_task, results_of
from viewer.rendering import render

router = APIRouter()
_MOST_TILES = 400


@router.get("/run/overview")
def overview(request: Request, run: str, task: str | None = None) -> Response:
    stored = results_of(request).run(run)
    if not stored.tasks:
        return render(request, "unreadable_run.html", run=stored, folder=stored.experiment)
    found = find_task(request, run, task)
    score = "final" if "final" in found.scores else next(reversed(found.scores), None)
    summary, damage, tiles = None, None, []
    if score:
        try:
            summary = found.summary(score)
            tiles = found.episodes(score, limit=_MOST_TILES)["episodes"]
        except Unreadable as error:
            damage = str(error)
    return render_task(
        request,
        "Overview",
        found,
        score=score,
        summary=summary,
        damage=damage,
        tiles=tiles,
        resume_command=shlex.join(["playfield", "resume", str(stored.path)]),
        picture=_picture(found, score),
        configuration=yaml.safe_dump(found.run.config, sort_keys=False, allow_unicode=True).rstrip(),
    )


def _picture(task: StoredTask, score: str | None) -> str | None:
    """A recorded video if there is one, since that needs no rules installed."""
    with suppress(Unreadable):
        for file in task.files("final/videos")["files"] if score == "final" else ():
            if file["path"].endswith(".gif") and not file["refused"]:
                return task_url("/run/file", task, path=file["path"])
    with suppress(Unreadable):
        task.preview()
        return task_url("/part/preview", task)
    return None


@router.get("/part/preview")
def preview(task: TaskInUrl) -> Response:
    return Response(task.preview(), media_type="image/png")


@router.get("/part/progress")
def progress(request: Request, task: TaskInUrl) -> Response:
    """Apart from the page, because it reads the whole transcript."""
    plot = progress_plot(points_of(task), "submission", "solve_rate") if task.row()["submissions"] > 1 else None
    plots = [plot] if plot else curve_plots(task.curves(), "step")[:1]
    return render(request, "parts/blocks.html", blocks=plots, task=task)


@router.get("/part/receipt")
def receipt(request: Request, task: TaskInUrl, score: str = "final") -> Response:
    """Apart from the page, because it hashes the controller's files."""
    return render(request, "parts/receipt.html", receipt=task.receipt(score))


@router.get("/part/verify")
def verify(request: Request, task: TaskInUrl) -> Response:
    return render(request, "parts/verification.html", result=task.run.verify())
