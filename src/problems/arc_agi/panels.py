"""What the viewer adds for ARC-AGI-3: the two scores, and the actions that each level took, beside the baseline."""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate, zip_longest

from harness import Block, Facts, Panel, PanelData, Plot, Series, Table
from problems.arc_agi.rhae import CHARGED, UNCHARGED, steps_by_level


def _staircase(name: str, actions: Sequence[float], completed: int) -> Series:
    """The actions on a level that was never completed make a flat end."""
    counted = actions[: completed + 1] if any(actions[completed:]) else actions[:completed]
    levels = [min(level, completed) for level in range(len(counted) + 1)]
    return Series(name, [0, *accumulate(counted)], levels, style="steps")


def _levels(data: PanelData) -> Iterator[Block]:
    recorded, _, are_shortest = data.record.get("engine", {}).get("baseline_actions", "[]").partition(" (")
    baselines, baseline_name = json.loads(recorded), "Shortest solutions" if are_shortest else "Human baseline"
    lines = [_staircase(baseline_name, baselines, len(baselines))] if baselines else []
    if not (scores := data.scores()):
        yield from [_plot(lines)] if lines else []
        return
    score, summary = scores.popitem()
    metrics, explored = summary["metrics"], steps_by_level(summary["explored"])
    scored, completed = steps_by_level(metrics), int(metrics["levels_completed"])
    charged = [own + earlier for own, earlier in zip_longest(scored, explored, fillvalue=0)]
    figures = {
        "RHAE, charged as official": metrics.get(CHARGED),
        "RHAE, uncharged": metrics.get(UNCHARGED),
        "Levels completed": f"{completed} of {len(scored)}",
    }
    yield Facts("The final score" if score == "final" else f"The score of {score}", figures)
    lines.append(_staircase("The scored episode", scored, completed))
    lines += [_staircase("With all other play", charged, completed)] if any(explored) else []
    yield _plot(lines)
    rows = [
        (level, level <= completed, *counts) for level, counts in enumerate(zip_longest(baselines, scored, charged), 1)
    ]
    yield Table(
        "Actions by level", ("Level", "Completed", baseline_name, "The scored episode", "With all other play"), rows
    )


def _plot(lines: list[Series]) -> Plot:
    return Plot("Levels against actions", lines, x_label="Actions", y_label="Levels completed")


PANELS = (Panel("Levels", page=_levels),)
