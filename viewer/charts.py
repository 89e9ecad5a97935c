"""The built-in plots, made of the same blocks as a plugin's."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from harness import Plot, Series, StoredTask
from viewer.formats import is_number, mapping, words

AXES = {
    "submission": "Submission",
    "seconds": "Time (s)",
    "actions": "Actions",
    "tool_calls": "Tool calls",
    "tokens": "Tokens",
    "cost_usd": "Cost (USD)",
}
_OUTCOME_WORDS = ("valid", "solve", "success", "return", "reward", "loss")
_MOST_NOTES_PLOTTED = 6

Point = dict[str, Any]
"""An item of `StoredTask.progress()`."""


def points_of(task: StoredTask) -> list[Point]:
    """The final stands at the submission that it played, which need not be the last."""
    chosen = None
    for event in task.each_event("final_choice"):
        chosen = event.get("submission")
    return [point | {"submission": chosen} if point["name"] == "final" else point for point in task.progress()]


def measure(point: Point, metric: str) -> float | None:
    found = point.get(metric, mapping(point.get("metrics")).get(metric.removeprefix("metrics.")))
    return found if is_number(found) else None


def submissions(points: list[Point], axis: str, metric: str) -> list[Point]:
    return [p for p in points if p["name"] != "final" and is_number(p.get(axis)) and measure(p, metric) is not None]


def progress_plot(points: list[Point], axis: str, metric: str) -> Plot | None:
    """One task's submissions, and its final. None if nothing was spent along this axis."""
    made = submissions(points, axis, metric)
    if not made or (axis != "submission" and not any(point[axis] for point in made)):
        return None
    series = [_series("Submissions, on valid", made, [point[axis] for point in made], metric, "line")]
    for final in (point for point in points if point["name"] == "final" and measure(point, metric) is not None):
        at = final[axis] if is_number(final.get(axis)) else made[-1][axis]
        series.append(_series(f"Final, on {final['split']}", [final], [at], metric, "points"))
    title = f"{words(metric)} against {AXES[axis].partition(' (')[0].lower()}{'s' * (axis == 'submission')}"
    return Plot(title, series, x_label=AXES[axis], percent=metric == "solve_rate")


def _series(name: str, points: list[Point], xs: list[float], metric: str, style: Any) -> Series:
    ys = [measure(point, metric) for point in points]
    if metric != "solve_rate":
        return Series(name, xs, ys, style=style)
    low, high = ([point["interval"][end] for point in points] for end in (0, 1))
    return Series(name, xs, ys, style=style, low=low, high=high)


def curve_plots(curves: dict[str, dict[str, list[float]]], axis: str) -> list[Plot]:
    """`loss/actor` and `loss/critic` share a plot. A solve rate has its own, since other scales would flatten it."""
    groups = defaultdict(list)
    for name, curve in curves.items():
        group, _, rest = (name, "", "") if name.endswith("/solve_rate") else name.partition("/")
        groups[group].append(Series(rest or name, curve[axis], curve["value"]))
    return [curve_plot(name, series, axis) for name, series in sorted(groups.items(), key=lambda item: interest(*item))]


def interest(name: str, series: list[Series]) -> tuple[bool, int]:
    """The curves of how well it plays come before those of how it trains, and single points come last."""
    place = next((place for place, word in enumerate(_OUTCOME_WORDS) if word in name), len(_OUTCOME_WORDS))
    return all(len(one.x) < 2 for one in series), place


def curve_plot(name: str, series: list[Series], axis: str) -> Plot:
    values = [y for one in series for y in one.y if y is not None]
    is_rate = name.endswith("solve_rate") and all(0 <= y <= 1 for y in values)
    return Plot(name, series, x_label="Training step" if axis == "step" else AXES["seconds"], percent=is_rate)


def note_plots(notes: Iterable[tuple[int, Any]]) -> list[Plot]:
    """The numbers that a controller noted, along the episode."""
    found: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
    for step, note in notes:
        for name, value in (note if isinstance(note, dict) else {"notes": note}).items():
            if is_number(value):
                found[name].append((step, value))
    return [
        Plot(
            words(name),
            [Series(name, [step for step, _ in pairs], [value for _, value in pairs], style="steps")],
            x_label="Step",
            follows_player=True,
        )
        for name, pairs in found.items()
        if len(pairs) > 1
    ][:_MOST_NOTES_PLOTTED]
