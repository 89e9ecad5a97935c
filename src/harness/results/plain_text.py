"""A comparison, laid out for a terminal."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

_MOST_HIDDEN = 10
_MARKS = {
    "unsandboxed": "played with sandbox=false",
    "live_game": "it is the result of the one game that the agent played",
    "not_held_out": "its starts were not held out from the agent",
    "example_given": "the agent was given the example controller",
    "unfinished_as_zero": "a run with no score counts as 0% solved",
    "one_run": "the interval covers the choice of starts, and not how runs differ",
}

Shown = Callable[[float, list[float] | None], str]


def as_lines(comparison: dict[str, Any]) -> list[str]:
    def shown(value: float, interval: list[float] | None, sign: str = "") -> str:
        form: Callable[[float], str] = (lambda x: f"{100 * x:{sign}.1f}") if comparison["is_rate"] else _figure(sign)
        ends = f" [{form(interval[0])}, {form(interval[1])}]" if interval else ""
        return form(value) + ("%" if comparison["is_rate"] else "") + ends

    if comparison["entries"]:
        sections = [
            _leaderboard(comparison, shown),
            _by_task(comparison, shown),
            _differences(comparison, lambda value, interval: shown(value, interval, "+")),
        ]
    else:
        sections = [iter([f"No run has a final score with {comparison['metric']}."])]
    sections += [_test_lists(comparison), _left_out(comparison), _notes(comparison)]
    lines = [line for section in map(list, sections) if section for line in (*section, "")]
    return [line.replace("\n", " ") for line in (*lines, f"Metrics: {', '.join(comparison['metrics'])}")]


def _figure(sign: str) -> Callable[[float], str]:
    return lambda value: f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}.4g}"


def _table(heads: list[str], rows: list[list[str]]) -> Iterator[str]:
    """Columns with nothing in them are left out."""
    columns = [column for column in zip(heads, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        yield ("  " + "  ".join(map(str.ljust, row, widths))).rstrip()


def _leaderboard(comparison: dict[str, Any], shown: Shown) -> Iterator[str]:
    aggregate, direction = comparison["aggregate"], "higher" if comparison["higher_is_better"] else "lower"
    split = next(task["split"] for task in comparison["tasks"] if task["name"] in comparison["ranked_tasks"])
    yield f"{comparison['metric']} on {split}, with 95% intervals; ranked by {aggregate}, {direction} first"
    rows = [
        [
            str(entry["rank"] or "-"),
            entry["name"],
            entry["kind"] or "",
            str(entry["tasks"]),
            str(entry["runs"]),
            "" if aggregate in ("mean", "iqm") else shown(entry["value"], None),
            shown(entry["mean"], entry["mean_interval"]),
            shown(entry["iqm"], entry["iqm_interval"]),
            *(
                "" if (x := entry["spent"][name]) is None else _figure("")(x)
                for name in ("seconds", "tokens", "cost_usd")
            ),
            " ".join(entry["marks"]),
        ]
        for entry in comparison["entries"]
    ]
    heads = ["#", "entry", "kind", "tasks", "runs", aggregate, "mean", "IQM", "seconds", "tokens", "USD", "marks"]
    yield from _table(heads, rows)


def _by_task(comparison: dict[str, Any], shown: Shown) -> Iterator[str]:
    if len(comparison["tasks"]) == 1:
        yield f"Task: {comparison['tasks'][0]['name']}, on {comparison['tasks'][0]['split']}"
        return
    yield "By task"
    rows = []
    for task in comparison["tasks"]:
        cells = [(entry["name"], cell) for entry in comparison["entries"] if (cell := entry["cells"].get(task["name"]))]
        for number, (name, cell) in enumerate(cells):
            where = ["", ""] if number else [task["name"], str(task["split"])]
            counts = [str(len(cell["replicates"])), f"{cell['episodes']:,}"]
            rows.append([*where, name, *counts, shown(cell["value"], cell["interval"]), " ".join(cell["marks"])])
    yield from _table(["task", "split", "entry", "runs", "episodes", comparison["aggregate"], "marks"], rows)


def _differences(comparison: dict[str, Any], shown: Shown) -> Iterator[str]:
    if comparison["pairs"]:
        yield "Differences of means"
    for pair in comparison["pairs"]:
        tasks = pair["tasks"][0] if len(pair["tasks"]) == 1 else f"{len(pair['tasks'])} tasks"
        yield f"  {pair['a']} against {pair['b']}, on {tasks}: {shown(pair['difference'], pair['interval'])}"
        yield f"    {pair['verdict']}"
        if pair["p_value"] is not None:
            adjusted = f" (Holm: {pair['p_holm']:.2g})" if pair["p_holm"] != pair["p_value"] else ""
            counts = f"{pair['wins']:,} won, {pair['losses']:,} lost, {pair['ties']:,} tied"
            yield f"    {pair['shared_episodes']:,} shared episodes: {counts}; p = {pair['p_value']:.2g}{adjusted}"
        if pair["p_runs"] is not None:
            chance = "{:.2f} [{:.2f}, {:.2f}]".format(pair["probability_of_improvement"], *pair["probability_interval"])
            yield f"    Runs: probability of improvement {chance}; p = {pair['p_runs']:.2g}"
        yield from (f"    {note}" for note in pair["notes"])


def _test_lists(comparison: dict[str, Any]) -> Iterator[str]:
    if comparison["test_lists"]:
        yield "Test lists played here"
    for played in comparison["test_lists"]:
        which = ", ".join(f"{name} {value}" for name, value in played["list"].items() if value is not None)
        times = "once" if played["plays"] == 1 else f"{played['plays']} times"
        yield f"  {played['task']}{'' if played['is_only_list'] else f' ({which})'}: {times}"


def _left_out(comparison: dict[str, Any]) -> Iterator[str]:
    if hidden := comparison["hidden"]:
        counts = Counter(one["state"].replace("_", " ") for one in hidden)
        yield "Left out: " + ", ".join(f"{count} {state}" for state, count in counts.most_common())
    for one in sorted(hidden, key=lambda one: one["state"] in ("dry_run", "finished"))[:_MOST_HIDDEN]:
        yield f"  {'/'.join(filter(None, (one['run'], one['task'])))}: {one['state']}: {one['reason'][:200]}"
    if len(hidden) > _MOST_HIDDEN:
        yield f"  and {len(hidden) - _MOST_HIDDEN} more, which --json lists"


def _notes(comparison: dict[str, Any]) -> Iterator[str]:
    used = {mark for entry in comparison["entries"] for cell in entry["cells"].values() for mark in cell["marks"]}
    yield from comparison["notes"]
    yield from (f"{mark}: {meaning}." for mark, meaning in _MARKS.items() if mark in used)
