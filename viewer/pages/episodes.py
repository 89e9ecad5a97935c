"""Episodes: a score's list, and the player, which shows one run or two on the same start."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from harness import StoredTask, Unreadable
from viewer.addresses import task_url
from viewer.charts import note_plots
from viewer.formats import briefly, is_number
from viewer.places import TaskInUrl, find_task, render_task, results_of
from viewer.rendering import render
from viewer.task_data import Drawn, TaskData, draw, panels_of

router = APIRouter()
_EPISODES_A_PAGE, _MOST_RIVALS, _ALL = 200, 200, 1 << 30
Count = Annotated[int, Query(ge=0, lt=_ALL)]
Listed = dict[str, Any]
"""An item of `StoredTask.episodes()`."""


@dataclass
class Side:
    """One run's half of the player."""

    task: StoredTask
    score: str
    index: int | None
    row: dict[str, Any] = field(default_factory=dict)
    playing: dict[str, Any] | None = None
    """What the page's script needs. None if there is no replay."""
    trouble: str | None = None
    panels: list[Drawn] = field(default_factory=list)


@router.get("/run/episodes")
def episodes(
    request: Request,
    task: TaskInUrl,
    score: str = "",
    episode: Annotated[int | None, Query(ge=0, lt=_ALL)] = None,
    show: str = "",
    vs: str = "",
) -> Response:
    scores = _scores(task)
    if not (score := score or next(reversed(scores), "")):
        return render_task(request, "Episodes", task, scores=[])
    everything = task.episodes(score, limit=_ALL)["episodes"]
    rival = find_task(request, vs, task.name) if vs else None
    rival_score = score if rival and score in _scores(rival) else "final"
    theirs = {one["start_id"]: one for one in rival.episodes(rival_score, limit=_ALL)["episodes"]} if rival else {}
    listed = [one for one in everything if _is_shown(one, theirs.get(one["start_id"]), show)]
    if episode is None and listed:
        episode = listed[0]["index"]
    place = next((place for place, one in enumerate(listed) if episode is not None and one["index"] >= episode), 0)
    first = place - place % _EPISODES_A_PAGE
    sides = [] if episode is None else [_side(task, score, episode)]
    if rival and sides:
        start = next((one["start_id"] for one in everything if one["index"] == episode), None)
        sides.append(_side(rival, rival_score, theirs.get(start, {}).get("index")))
    return render_task(
        request,
        "Episodes",
        task,
        scores=scores,
        score=score,
        show=show,
        outcomes=sorted({str(one["outcome"]) for one in everything}),
        listed=listed[first : first + _EPISODES_A_PAGE],
        matching=len(listed),
        total=len(everything),
        earlier=listed[first - 1] if first else None,
        later=next(iter(listed[first + _EPISODES_A_PAGE :]), None),
        episode=episode,
        sides=sides,
        rival=rival,
        theirs=theirs,
        rivals=_rivals(request, task),
    )


def _scores(task: StoredTask) -> list[str]:
    """With a final that is being played, or that was cut off."""
    with suppress(Unreadable):
        if "final" not in task.scores and task.size("final/episodes.jsonl"):
            return [*task.scores, "final"]
    return list(task.scores)


def _is_shown(ours: Listed, theirs: Listed | None, show: str) -> bool:
    if show == "failures":
        return bool(ours["outcome"] != "solved")
    if show == "differences":
        return theirs is not None and (ours["outcome"] == "solved") != (theirs["outcome"] == "solved")
    return show in ("", ours["outcome"])


def _rivals(request: Request, task: StoredTask) -> list[StoredTask]:
    others = (run for run in results_of(request).runs() if run.id != task.run.id and run.problem == task.run.problem)
    found = [run.tasks[task.name] for run in others if task.name in run.tasks and run.tasks[task.name].final]
    return sorted(found, key=lambda other: other.run.experiment != task.run.experiment)[:_MOST_RIVALS]


def _pairs(value: Any) -> list[tuple[int, Any]]:
    """A row's `notes` or `plans`, without what is malformed."""
    pairs = value if isinstance(value, list) else []
    return [(pair[0], pair[1]) for pair in pairs if isinstance(pair, list) and len(pair) == 2 and type(pair[0]) is int]


def _side(task: StoredTask, score: str, index: int | None) -> Side:
    if index is None:
        return Side(task, score, index, trouble="This run did not play that start.")
    side = Side(task, score, index, task.episode(index, score))
    side.panels = [draw(panel, panel.episode, TaskData(task), side.row) for panel in panels_of(task) if panel.episode]
    if not any(drawn.blocks for drawn in side.panels):
        side.panels = [Drawn("Notes", [*note_plots(_pairs(side.row.get("notes")))])]
    try:
        replay = task.replay(index, score)
    except Unreadable as error:
        side.trouble = str(error)
        return side
    side.trouble = replay.mismatch and f"The replay differs from the record: {replay.mismatch}"
    side.playing = {
        "frame": task_url("/part/frame", task, score=score, episode=index),
        "detail": task_url("/part/step", task, score=score, episode=index),
        "actions": [briefly(step["action"]) for step in replay.steps[1:]],
        "rewards": [step["reward"] for step in replay.steps[1:]],
        "returns": [step["total_reward"] for step in replay.steps],
        "plans": [pair for pair in _pairs(side.row.get("plans")) if is_number(pair[1])],
        "notes": [step for step, _ in _pairs(side.row.get("notes"))],
    }
    return side


@router.get("/part/frame")
def frame(task: TaskInUrl, score: str, episode: Count, step: Count) -> Response:
    picture = task.replay(episode, score).picture(step)
    return Response(picture, media_type="image/png", headers={"cache-control": "max-age=60"})


@router.get("/part/step")
def step_detail(request: Request, task: TaskInUrl, score: str, episode: Count, step: Count) -> Response:
    replay = task.replay(episode, score)
    notes = [pair for pair in _pairs(replay.row.get("notes")) if pair[0] <= step]
    action = replay.steps[step + 1]["action"] if step + 1 < len(replay.steps) else None
    return render(
        request,
        "parts/step.html",
        task=task,
        step=step,
        text=replay.text(step),
        observation=replay.observation(step),
        action=action if isinstance(action, str) or briefly(action).endswith("…") else None,
        note=notes[-1] if notes else None,
        panels=[draw(panel, panel.step, TaskData(task), replay.row, step) for panel in panels_of(task) if panel.step],
    )
