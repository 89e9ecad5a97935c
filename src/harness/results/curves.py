"""What a task's transcript says of its progress: scores against spending, and a trainer's curves."""

from bisect import bisect_left
from collections import defaultdict
from typing import Any

from harness.results.masking import MaskedFile
from harness.results.plain import number, numbers, text
from harness.results.transcript import Offsets, event_at, of_types

_MOST_CURVES = 200
_MOST_TRAINING_EVENTS = 50_000
AXES = ("seconds", "actions", "tool_calls", "tokens", "cost_usd")


def spending_at_scores(file: MaskedFile, known: Offsets) -> dict[str, dict[str, float | None]]:
    """For each score's name: when it was recorded, where, and what the agent had spent by then."""
    began = number(event_at(file, 0).get("time"))
    found: dict[str, dict[str, float | None]] = {}
    used: dict[str, float | None] = {}
    for event in of_types(file, known, ("score", "usage"), 0, False):
        if event["type"] == "usage":
            for name in ("tokens", "cost_usd"):  # One request of unknown price makes the sum unknown.
                so_far, amount = used.get(name, 0), number(event.get(name))
                used[name] = None if so_far is None or amount is None else so_far + amount
        elif score := text(event.get("name")):
            time, offset = number(event.get("time")), event["offset"]
            counted = used | {
                "seconds": None if time is None or began is None else round(time - began, 3),
                "tool_calls": bisect_left(known.get("tool_call", ()), offset),
            }
            spent = counted | numbers(event.get("spent"))
            found[score] = {"time": time, "offset": offset} | {name: spent.get(name) for name in AXES}
    return found


def training_curves(file: MaskedFile, known: Offsets, points: int) -> dict[str, dict[str, list[Any]]]:
    curves: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
    for offset in _thinned(known.get("training", ()), _MOST_TRAINING_EVENTS):
        event = event_at(file, offset)
        if (step := number(event.get("step"))) is None:
            continue
        for name, value in numbers(event.get("values")).items():
            if name in curves or len(curves) < _MOST_CURVES:
                curve = curves[name]
                while curve and curve[-1][0] >= step:  # A resumed trainer goes back to its checkpoint.
                    curve.pop()
                curve.append((step, number(event.get("seconds")), value))
    return {
        name: dict(
            zip(("step", "seconds", "value"), map(list, zip(*_thinned(curve, points), strict=True)), strict=True)
        )
        for name, curve in curves.items()
    }


def _thinned(items: Any, most: int) -> Any:
    """Evenly spaced, with the first and the last."""
    most = max(2, most)
    return items if len(items) <= most else [items[(len(items) - 1) * n // (most - 1)] for n in range(most)]
