"""Graphs: of one task, and across a folder."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from harness import Comparison, InputError, Plot, Series, StoredTask, Unreadable, unknown_name
from viewer.charts import AXES, curve_plot, curve_plots, interest, measure, points_of, progress_plot, submissions
from viewer.formats import mapping, words
from viewer.pages.comparison import ComparisonInUrl
from viewer.places import SelectionInUrl, TaskInUrl, render_task

router = APIRouter()
_MOST_RUNS_OVERLAID, _POINTS_A_CURVE = 60, 300
Report = dict[str, Any]


@router.get("/run/graphs")
def of_task(
    request: Request, task: TaskInUrl, metric: str = "solve_rate", x: Literal["step", "seconds"] = "step"
) -> Response:
    points = points_of(task)
    own = sorted({name for point in points for name in mapping(point.get("metrics"))})
    return render_task(
        request,
        "Graphs",
        task,
        metric=metric,
        metrics=["solve_rate", "mean_return", *own],
        x=x,
        progress=[plot for axis in AXES if (plot := progress_plot(points, axis, metric))],
        curves=curve_plots(task.curves(), x),
    )


@router.get("/graphs")
def of_folder(selection: SelectionInUrl, compared: ComparisonInUrl, x: str = "submission") -> Response:
    if x not in AXES:
        raise InputError(unknown_name("axis", x, AXES))
    report = compared.as_dict(pairs=False)
    runs = {run.id: run for run in selection.runs}
    members = [
        (entry["name"], name, runs[one["run"]].task(one["task"]))
        for entry in report["entries"]
        for name, cell in entry["cells"].items()
        for one in cell["replicates"]
    ]
    # A run under way has no final yet, and its curves are the ones that people watch.
    running = [task for run in selection.runs for task in run.tasks.values() if task.state == "running"]
    members[:0] = [
        (f"{task.run.label}, running as {task.run.name}", f"{task.run.problem}/{task.name}", task) for task in running
    ]
    overlaid = members[:_MOST_RUNS_OVERLAID]
    return selection.render(
        "Graphs",
        "folder_graphs.html",
        report=report,
        kinds=Comparison,
        x=x,
        axes=AXES,
        scores=[*_score_plots(report)],
        progress=[*_progress_plots(overlaid, x, report["metric"])],
        curves=[*_training_plots(overlaid, "seconds" if x == "seconds" else "step")],
        overlaid=len(overlaid),
        not_overlaid=len(members) - len(overlaid),
        live=bool(running),
    )


def _with_intervals(name: str, xs: Any, cells: list[dict[str, Any]], style: Any) -> Series:
    ys = [cell["value"] for cell in cells]
    low, high = ([(cell["interval"] or [cell["value"]] * 2)[end] for cell in cells] for end in (0, 1))
    return Series(name, xs, ys, style=style, low=low, high=high)


def _score_plots(report: Report) -> Iterator[Plot]:
    title, entries, percent = words(report["metric"]), report["entries"], report["is_rate"]
    if entries:
        bars = [_with_intervals(e["name"], [*e["cells"]], [*e["cells"].values()], "bars") for e in entries]
        note = f"The {report['aggregate']} over each entry's runs, with its 95% interval."
        yield Plot(f"{title} by task", bars, percent=percent, note=" ".join([note, *_warnings(report)]))
    # Only entries that played every task can share an axis of score.
    ranked = [entry for entry in entries if entry["rank"]]
    for axis in ("seconds", "cost_usd"):
        points = [_with_intervals(e["name"], [e["spent"][axis]], [e], "points") for e in ranked if e["spent"].get(axis)]
        if len(points) > 1:
            label = f"{AXES[axis]}, mean for a run and task"
            yield Plot(f"{title} against {label.split()[0].lower()}", points, x_label=label, percent=percent)


def _warnings(report: Report) -> Iterator[str]:
    """What a bar can't show: a split other than `test`, and the marks."""
    named = defaultdict(list)
    for task in report["tasks"]:
        if task["split"] != "test":
            named[f"on {task['split']}"].append(task["name"])
    for entry in report["entries"]:
        for mark in sorted({mark for cell in entry["cells"].values() for mark in cell["marks"]} - {"one_run"}):
            named[mark].append(entry["name"])
    return (f"{words(what)}: {', '.join(names)}." for what, names in named.items())


def _progress_plots(members: list[tuple[str, str, StoredTask]], axis: str, metric: str) -> Iterator[Plot]:
    by_task = defaultdict(list)
    for entry, name, task in members:
        with suppress(Unreadable):
            if made := submissions(task.progress(), axis, metric):
                by_task[name].append(Series(entry, [p[axis] for p in made], [measure(p, metric) for p in made]))
    for name, series in by_task.items():
        if any(len(one.x) > 1 for one in series):
            yield Plot(name, series, x_label=AXES[axis], y_label=words(metric), percent=metric == "solve_rate")


def _training_plots(members: list[tuple[str, str, StoredTask]], axis: str) -> Iterator[Plot]:
    by_curve = defaultdict(list)
    for entry, name, task in members:
        with suppress(Unreadable):
            for curve, points in task.curves(_POINTS_A_CURVE).items() if task.kind == "trainer" else ():
                by_curve[name, curve].append(Series(entry, points[axis], points["value"]))
    for name, curve in sorted(by_curve, key=lambda key: (key[0], interest(key[1], by_curve[key]))):
        yield curve_plot(f"{name}: {curve}", by_curve[name, curve], axis)
