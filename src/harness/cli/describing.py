"""A run's result, as the terminal shows it."""

from collections.abc import Iterator
from typing import Any

from harness.audit.closing import closing_lines
from harness.running.experiment import Result
from harness.terminal import columns

_MOST_METRICS_SHOWN = 6


def describe(result: Result) -> Iterator[str]:
    if "error" in result and all(task.get("error") != result["error"] for task in result["tasks"].values()):
        yield f"\nFailed: {result['error']}"
    for task, record in result["tasks"].items():
        if record["state"] == "dry_run":
            yield f"\n{task}: dry run. See {task}/prompt.md and {task}/workspace/ in the run folder."
        elif record["state"] != "finished":
            yield f"\n{task}: {record['state'].upper()}, so it has no score. {record.get('error') or ''}".rstrip()
        else:
            yield f"\n{record['final']['problem']}/{task}"
            yield from columns(_score_rows(record["final"], record))
    yield from closing_lines(result)
    yield f"\nRun folder: {result['run']}"


def _score_rows(summary: dict[str, Any], record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    low, high = summary["interval"]
    yield "Solved", f"{summary['solved']:,} of {summary['episodes']:,} = {_percent(summary['solve_rate'])}"
    yield "95% interval", f"{_percent(low)} to {_percent(high)}"
    kind = "held-out starts" if summary["held_out"] else "starts, NOT HELD OUT"
    short = f"; all there are, of {summary['episodes_wanted']:,} asked for" if summary["pool_exhausted"] else ""
    yield "Starts", f"{summary['distinct_starts']:,} distinct {kind} ({summary['split']}{short})"
    if summary.get("live"):
        yield "Live game", "there is one game, so this is the agent's own play, and no controller was tested"
    yield "Mean return", f"{summary['mean_return']:.2f}"
    if optimality := summary["optimality"]:
        compared = f"{optimality['solved_optimally']:,} of {optimality['episodes']:,} solved in the fewest"
        yield "Steps", f"{optimality['ratio']:.2f} times the optimum; {compared}"
    if timed := summary["episodes"] - summary.get("resumed_at", 0):
        yield "CPU time", f"{summary['cpu_seconds'] / timed * 1000:,.1f} ms an episode"
    if metrics := list(summary["metrics"].items()):
        shown = ", ".join(f"{name} {value:.4g}" for name, value in metrics[:_MOST_METRICS_SHOWN])
        yield "Metrics", shown + ", ..." * (len(metrics) > _MOST_METRICS_SHOWN)
    if added := {name: value for name, value in summary.get("protocol", {}).items() if value is not None}:
        yield "Protocol", ", ".join(f"{name} {_brief(value)}" for name, value in added.items())
    if failures := [f"{n:,} {name}" for name, n in summary["outcomes"].items() if n and name != "solved"]:
        yield "Not solved", ", ".join(failures)
    yield "Sandbox", summary["sandbox"] or "NONE (sandbox=false): nothing kept the controller from cheating"
    if stop_reason := record.get("stop_reason"):
        example = ", and was given the problem's example controller" if summary["example_given"] else ""
        yield "Agent", f"stopped by {stop_reason}{example}"
    if tokens := (spent := record.get("spent", {})).get("tokens"):
        estimated = f" ({spent['estimated_tokens']:,} of them estimated)" if spent["estimated_tokens"] else ""
        cost = "at an unknown cost" if spent["cost_usd"] is None else f"for ${spent['cost_usd']:,.4f}"
        yield "Model", f"{tokens:,} tokens{estimated}, {cost}"
    if caveat := record.get("agent", {}).get("caveat"):
        yield "Caveat", caveat


def _brief(value: Any) -> str:
    """Sixteen characters tell hashes apart."""
    return f"{round(value, 4):,}" if type(value) in (int, float) else " ".join(str(value).split())[:16]


def _percent(rate: float) -> str:
    """To a tenth of a point, and never rounded to all or to none."""
    return f"{rate if rate in (0, 1) else min(0.999, max(0.001, rate)):.1%}"
