"""A comparison as one table of CSV, in which no text can become a formula."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from harness.terminal import printable

COLUMNS = (
    *("row", "entry", "versus", "task", "metric", "aggregate", "rank", "agent", "model", "kind", "runs", "episodes"),
    *("value", "low", "high", "mean", "mean_low", "mean_high", "iqm", "iqm_low", "iqm_high"),
    *("seconds", "tokens", "cost_usd", "actions"),
    *("probability_of_improvement", "probability_low", "probability_high", "wins", "losses", "ties"),
    *("p_value", "p_holm", "p_runs", "run", "marks", "note"),
)
# Where the list separator is a semicolon, a spreadsheet begins a cell after each one, whatever the quotes say.
_FORMULA = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def as_csv(comparison: dict[str, Any]) -> str:
    content = io.StringIO()
    writer = csv.writer(content, lineterminator="\n")
    writer.writerow(COLUMNS)
    for row in _rows(comparison):
        row = _ends(row) | {"marks": " ".join(row.get("marks", ())), "metric": comparison["metric"]}
        writer.writerow(_inert(value) if isinstance(value, str) else value for value in map(row.get, COLUMNS))
    return content.getvalue()


def _inert(text: str) -> str:
    return _FORMULA.sub(r"\1'", printable(" ".join(text.split())))


def _ends(row: dict[str, Any]) -> dict[str, Any]:
    ends = {}
    for prefix in ("", "mean_", "iqm_", "probability_"):
        ends[f"{prefix}low"], ends[f"{prefix}high"] = row.get(f"{prefix}interval") or (None, None)
    return row | ends


def _rows(comparison: dict[str, Any]) -> Iterator[dict[str, Any]]:
    splits = {task["name"]: task["split"] for task in comparison["tasks"]}
    for entry in comparison["entries"]:
        who = {"entry": entry["name"]} | {name: entry[name] for name in ("agent", "model", "kind")}
        how = who | {"aggregate": comparison["aggregate"]}
        yield {"row": "overall", **entry, **how, **entry["spent"]}
        for task, cell in entry["cells"].items():
            where = {"task": task, "note": f"on {splits[task]}"}
            yield {"row": "task", **where, "runs": len(cell["replicates"]), **cell, **how}
            for replicate in cell["replicates"]:
                yield {"row": "run", **replicate, **where, **who}
    for pair in comparison["pairs"]:
        sides = {"entry": pair["a"], "versus": pair["b"], "task": " + ".join(pair["tasks"]), "aggregate": "mean"}
        figures = {"value": pair["difference"], "episodes": pair["shared_episodes"]}
        yield {"row": "pair", **pair, **sides, **figures, "note": " ".join([pair["verdict"], *pair["notes"]])}
    for hidden in comparison["hidden"]:
        yield {"row": "hidden", **hidden, "note": f"{hidden['state']}: {hidden['reason']}"}
    for played in comparison["test_lists"]:
        yield {"row": "test_list", "task": played["task"], "runs": played["plays"]}
    for note in comparison["notes"]:
        yield {"row": "note", "note": note}
