"""How a prediction differs from an observation, in few words however much that is."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice, product

from harness import Json
from protocols.cwm.settings import Feedback
from protocols.vanilla.pictures import is_grid

_MISSING = "(missing)"
_LONGEST_VALUE, _MOST_FIELDS = 120, 8
_SMALLEST_GRID = 9


def differences(predicted: Json, observed: dict[str, Json], limits: Feedback) -> dict[str, Json]:
    """A list for each field that differs."""
    predicted = predicted if isinstance(predicted, dict) else {}
    found: dict[str, Json] = {}
    for name in islice(observed | predicted, _MOST_FIELDS):
        every = _compare(predicted.get(name, _MISSING), observed.get(name, _MISSING), name[:40], limits)
        if items := [*islice(every, limits.max_diff_items)]:
            rest = sum(1 for _ in every)
            found[name[:40]] = items + [{"more": rest}] * bool(rest)
    return found


def _are_equal(left: Json, right: Json) -> bool:
    """1 is 1.0, and is not True."""
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_are_equal, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _compare(predicted: Json, observed: Json, where: str, limits: Feedback) -> Iterator[dict[str, Json]]:
    if isinstance(predicted, dict) and isinstance(observed, dict):
        for name in observed | predicted:
            inner = f"{where}.{name[:40]}"
            yield from _compare(predicted.get(name, _MISSING), observed.get(name, _MISSING), inner, limits)
    elif _are_like_grids(predicted, observed):
        if regions := _regions(predicted, observed, limits):
            more = {"more_regions": rest} if (rest := len(regions) - limits.max_diff_regions) > 0 else {}
            yield {"where": where, "regions": regions[: limits.max_diff_regions], **more}
    elif isinstance(predicted, list) and isinstance(observed, list) and len(predicted) == len(observed):
        for index, pair in enumerate(zip(predicted, observed, strict=True)):
            yield from _compare(*pair, f"{where}[{index}]", limits)
    elif not _are_equal(predicted, observed):
        yield {"where": where, "predicted": _short(predicted), "observed": _short(observed)}


def _are_like_grids(left: Json, right: Json) -> bool:
    if not is_grid(right) or len(right) * len(right[0]) < _SMALLEST_GRID or not is_grid(left):
        return False
    return (len(left), len(left[0])) == (len(right), len(right[0]))


def _regions(predicted: list[list[Json]], observed: list[list[Json]], limits: Feedback) -> list[dict[str, Json]]:
    """The wrong cells, in groups that touch at a side or a corner; the largest first."""
    cells = product(range(len(observed)), range(len(observed[0])))
    wrong = dict.fromkeys((i, j) for i, j in cells if not _are_equal(predicted[i][j], observed[i][j]))
    regions: list[dict[str, Json]] = []
    while wrong:
        del wrong[first := next(iter(wrong))]
        region = [first]
        for i, j in region:  # It grows as neighbours are found.
            for neighbour in wrong.keys() & product((i - 1, i, i + 1), (j - 1, j, j + 1)):
                del wrong[neighbour]
                region.append(neighbour)
        rows, columns = zip(*region, strict=True)
        changes = Counter(json.dumps([_short(predicted[i][j]), _short(observed[i][j])]) for i, j in sorted(region))
        listed = [
            dict(zip(("predicted", "observed"), json.loads(pair), strict=True), cells=count)
            for pair, count in changes.most_common(limits.max_diff_items)
        ]
        where = f"[{min(rows)}:{max(rows) + 1}, {min(columns)}:{max(columns) + 1}]"
        regions.append({"slice": where, "cells": len(region), "changes": listed})
    return sorted(regions, key=lambda region: -region["cells"])


def _short(value: Json) -> Json:
    text = json.dumps(value)
    if len(text) <= _LONGEST_VALUE:
        return value
    return f"{text[:_LONGEST_VALUE]} [cut off" + (f"; {len(value)} items]" if isinstance(value, list) else "]")
