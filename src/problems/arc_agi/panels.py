"""What the viewer adds for ARC-AGI-3: the levels completed against actions, beside the baseline."""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate

from harness import Block, Panel, PanelData, Plot, Series


def _staircase(name: str, actions: Sequence[float]) -> Series:
    return Series(name, [0, *accumulate(actions)], range(len(actions) + 1), style="steps")


def _levels(data: PanelData) -> Iterator[Block]:
    baselines, _, remark = data.record.get("engine", {}).get("baseline_actions", "[]").partition(" (")
    counts = json.loads(baselines)
    lines = [_staircase("shortest solutions" if remark else "human baseline", counts)] if counts else []
    for score in list(data.scores())[-1:]:
        metrics = next(data.episodes(score))["metrics"]
        levels = range(1, int(metrics["levels_completed"]) + 1)
        lines.append(_staircase(score, [metrics[f"steps_on_level_{level}"] for level in levels]))
    if lines:
        note = "The scored episode's actions alone: exploration is not counted."
        yield Plot("Levels against actions", lines, x_label="Actions", y_label="Levels completed", note=note)


PANELS = (Panel("Levels", page=_levels),)
