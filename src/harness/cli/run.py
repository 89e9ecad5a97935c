"""`playfield run`, `score` and `resume`."""

import os
import shlex
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hydra

from harness.audit.run import closing_lines
from harness.cli import emit
from harness.config import CONFIG_NAME, composed, hydra_session
from harness.console import columns, note
from harness.engine.episode import FAULTS
from harness.errors import InputError
from harness.report import render
from harness.report.leaderboard import compare
from harness.runner.resume import resume_run
from harness.runner.run import Result
from harness.splits.key import find_key
from harness.store.reader import Results
from harness.store.schema import DONE, RETURN, SOLVE_RATE
from harness.store.sweep_folder import SweepFolder, is_sweep
from harness.sweeps.plan import first_job
from harness.sweeps.run import Sweep
from harness.sweeps.start import start

_MOST_METRICS_SHOWN = 6
_MOST_TASKS_IN_FULL = 3


def describe(result: Result, *, in_brief: bool = False) -> Iterator[str]:
    """Yield the lines that show a run's result in the terminal. `in_brief` leaves the scores to a closing table."""
    if "error" in result and all(task.get("error") != result["error"] for task in result["tasks"].values()):
        yield f"\nFailed: {result['error']}"
    for task, record in result["tasks"].items():
        if record["state"] == "dry_run":
            yield f"\n{task}: dry run. See {task}/prompt.md and {task}/workspace/ in the run folder."
        elif record["state"] != "finished":
            yield f"\n{task}: {record['state'].upper()}, so it has no score. {record.get('error') or ''}".rstrip()
        elif not in_brief:
            yield f"\n{record['final']['problem']}/{task}"
            yield from columns(_score_rows(record["final"], record))
    if in_brief:
        yield from ("", *columns(_totals([task for task in result["tasks"].values() if task["state"] == "finished"])))
    yield from closing_lines(result)
    yield f"\nRun folder: {result['run']}"


def _totals(records: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Yield what a closing table does not show of these finished tasks, added up."""
    finals = [record["final"] for record in records]
    yield "Episodes", f"{sum(final['episodes'] for final in finals):,}, in {len(finals)} tasks"
    if faults := [f"{n:,} {name}" for name in FAULTS if (n := sum(final["outcomes"][name] for final in finals))]:
        yield "Faults", ", ".join(faults)
    if reasons := Counter(filter(None, (record.get("stop_reason") for record in records))):
        yield "Agent", "stopped by " + ", ".join(f"{reason} ({count})" for reason, count in reasons.most_common())
    spent = [record["spent"] for record in records if record.get("spent", {}).get("tokens")]
    if spent:
        costs = [one["cost_usd"] for one in spent]
        cost = "at an unknown cost" if None in costs else f"for ${sum(costs):,.4f}"
        yield "Model", f"{sum(one['tokens'] for one in spent):,} tokens, {cost}"


def _score_rows(summary: dict[str, Any], record: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield from _objective_rows(summary)
    kind = "held-out starts" if summary["held_out"] else "starts, NOT HELD OUT"
    short = f"; all there are, of {summary['episodes_wanted']:,} asked for" if summary["pool_exhausted"] else ""
    repeated = f", in {summary['trials']:,} trials of other noise" * (summary["trials"] > summary["distinct_starts"])
    yield "Starts", f"{summary['distinct_starts']:,} distinct {kind} ({summary['split']}{short}){repeated}"
    causes = {"skipped_levels": "unplayable level(s), named in summary.json", "repeated_levels": "repeated level(s)"}
    if left_out := [f"{summary[name]:,} {cause}" for name, cause in causes.items() if summary.get(name)]:
        yield "Left out", "; ".join(left_out)
    if summary.get("live"):
        yield "Live game", "there is one game, so this is the agent's own play, and no controller was tested"
    if summary["objective"] != RETURN:
        yield "Mean return", _number(summary["mean_return"])
    if optimality := summary["optimality"]:
        compared = f"{optimality['solved_optimally']:,} of {optimality['episodes']:,} solved in the fewest"
        yield "Steps", f"{optimality['ratio']:.2f} times the optimum; {compared}"
    if summary["method"] != "player" and (timed := summary["episodes"] - summary.get("resumed_at", 0)):
        yield "CPU time", f"{summary['cpu_seconds'] / timed * 1000:,.1f} ms an episode"
    if metrics := list(summary["metrics"].items()):
        shown = ", ".join(f"{name} {value:.4g}" for name, value in metrics[:_MOST_METRICS_SHOWN])
        yield "Metrics", shown + ", ..." * (len(metrics) > _MOST_METRICS_SHOWN)
    if added := {name: value for name, value in summary.get("protocol", {}).items() if value is not None}:
        yield "Protocol", ", ".join(f"{name} {_abbreviated(value)}" for name, value in added.items())
    label, listed = ("Faults", FAULTS) if summary["solved"] is None else ("Not solved", ("unsolved", *FAULTS))
    if failures := [f"{count:,} {name}" for name in listed if (count := summary["outcomes"][name])]:
        yield label, ", ".join(failures)
    yield "Sandbox", summary["sandbox"] or "NONE (sandbox=false): nothing kept the controller from cheating"
    if summary.get("solver_labels"):
        yield "Labels", "it was trained on a solver's exact labels, so this is no result of reinforcement learning"
    if summary.get("oracle_goals"):
        yield "Goals", "its trainer was told which numbers of an observation they are about"
    if stop_reason := record.get("stop_reason"):
        example = ", and was given the problem's example controller" if summary["example_given"] else ""
        yield "Agent", f"stopped by {stop_reason}{example}"
    if tokens := (spent := record.get("spent", {})).get("tokens"):
        estimated = f" ({spent['estimated_tokens']:,} of them estimated)" if spent["estimated_tokens"] else ""
        cost = "at an unknown cost" if spent["cost_usd"] is None else f"for ${spent['cost_usd']:,.4f}"
        yield "Model", f"{tokens:,} tokens{estimated}, {cost}"
    if providers := record.get("test_sent_to"):
        yield "Test sent to", ", ".join(providers)
    if caveat := record.get("agent", {}).get("caveat"):
        yield "Caveat", caveat


def _objective_rows(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the score, under its objective's name, and then its interval."""
    objective, interval = summary["objective"], summary["score_interval"]
    if objective == SOLVE_RATE:
        yield "Solved", _solved(summary)
        yield "95% interval", " to ".join(map(_percent, interval))
        return
    score = _number(summary["score"])
    yield ("Mean return", score) if objective == RETURN else ("Score", f"{score} ({objective})")
    if interval:
        yield "95% interval", " to ".join(map(_number, interval))
    elif summary["trials"] == 1:
        yield "95% interval", "none, as there is one trial"
    else:
        yield "95% interval", "none, as the trials show no spread to estimate it from"
    if summary["solved"] is not None:
        yield "Solved", _solved(summary)


def _solved(summary: dict[str, Any]) -> str:
    return f"{summary['solved']:,} of {summary['episodes']:,} = {_percent(summary['solve_rate'])}"


def _number(value: float) -> str:
    return f"{value:,.2f}" if abs(value) >= 1 else f"{value:.3g}"


def _abbreviated(value: Any) -> str:
    """Format a value in at most 16 characters, which are enough to tell hashes apart."""
    return f"{round(value, 4):,}" if type(value) in (int, float) else " ".join(str(value).split())[:16]


def _percent(rate: float) -> str:
    """Format a rate to a tenth of a percent. Only 0 and 1 are shown as 0% and 100%."""
    return f"{rate if rate in (0, 1) else min(0.999, max(0.001, rate)):.1%}"


def run(arguments: Namespace) -> int:
    return _launch(arguments, None)


def score(arguments: Namespace) -> int:
    return _launch(arguments, arguments.path)


def resume(arguments: Namespace) -> int:
    if is_sweep(arguments.run):
        return _sweep(arguments, SweepFolder.read(arguments.run, find_key()), arguments.overrides)
    return _print_result(arguments, resume_run(arguments.run, arguments.overrides))


def _launch(arguments: Namespace, controller: Path | None) -> int:
    """Carry out `run` or `score`: one job, a sweep of them, or only the printing of the configuration."""
    overrides, folder = arguments.overrides, arguments.config_dir
    if arguments.resolve and not arguments.cfg:
        raise InputError("--resolve goes with --cfg job.")
    if folder and not folder.is_dir():
        raise InputError(f"--config-dir: {folder} is not a folder. Check the path.")
    if arguments.cfg:
        _show_configuration(arguments)
        return 0
    started = start(overrides, folder, controller, multirun=arguments.multirun)
    return _sweep(arguments, started, []) if isinstance(started, SweepFolder) else _print_result(arguments, started)


def _print_result(arguments: Namespace, result: Result) -> int:
    is_done = result["state"] in DONE
    overall = _overall([result])
    *lines, folder = describe(result, in_brief=bool(overall) and len(result["tasks"]) > _MOST_TASKS_IN_FULL)
    lines += [*(render.closing_lines(overall) if overall else ()), folder]
    emit(arguments, result | _as_json(overall), [*lines, *([] if is_done else [_resume_hint(result["run"])])])
    return 0 if is_done else 1


def _overall(results: list[Result]) -> dict[str, Any] | None:
    """Return the report on these runs, if they are of a suite, or are one entry's on several tasks."""
    scored = [result for result in results if any(task.get("final") for task in result["tasks"].values())]
    runs = [run for result in scored for run in Results(result["run"], trust=True).runs()]
    is_suite = any(run.config.get("suite") for run in runs)
    tasks = {(run.problem, task) for run in runs for task in run.tasks}
    if not is_suite and (len(tasks) < 2 or len({run.label for run in runs}) > 1):
        return None
    report = compare(runs).as_dict(pairs=False)
    return report if report["entries"] and (is_suite or len(report["entries"]) == 1) else None


def _as_json(overall: dict[str, Any] | None) -> dict[str, Any]:
    return {"overall": {name: overall[name] for name in ("leaderboards", "suites")}} if overall else {}


def _sweep(arguments: Namespace, folder: SweepFolder, overrides: list[str]) -> int:
    common = set.intersection(*(set(job.overrides) for job in folder.jobs)) if len(folder.jobs) > 1 else set()

    def show(result: Result) -> None:
        if not arguments.json and (result["state"] != "waiting" or "error" in result):
            own = " ".join(override for override in result["overrides"] if override not in common)
            emit(arguments, {}, [f"\n== {own}", *describe(result)])

    results = Sweep(folder, show).run(overrides)
    states = Counter(result["state"] for result in results)
    overall = _overall(results)
    lines = [*render.closing_lines(overall)] if overall else []
    lines.append(f"\nJobs: {', '.join(f'{count} {state}' for state, count in states.items())}.")
    if states["finished"]:
        groups = sorted({str(Path(result["run"]).parent) for result in results})
        lines.append(f"To compare them: playfield report {shlex.join(groups)}")
    if not (is_done := states.keys() <= set(DONE)):
        lines.append(_resume_hint(str(folder.path)))
    emit(arguments, {"sweep": str(folder.path), "runs": results, **_as_json(overall)}, lines)
    return 0 if is_done else 1


def _resume_hint(path: str) -> str:
    return f"To go on with it: playfield resume {shlex.quote(path)}"


def _show_configuration(arguments: Namespace) -> None:
    overrides, folder = arguments.overrides, arguments.config_dir
    if arguments.multirun:
        overrides = first_job(overrides, folder)
        note("This is the configuration of the sweep's first job.")
    if arguments.cfg == "job" and arguments.json:
        emit(arguments, composed(overrides, folder, resolve=arguments.resolve), [])
        return
    flags = ["--resolve"] * arguments.resolve + ["--cfg", arguments.cfg]
    # Hydra takes its arguments from `sys.argv`, and lets errors through only when told to.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    original, sys.argv = sys.argv, ["playfield", *flags, *overrides]
    try:
        with hydra_session(overrides, folder):
            hydra.main(config_path=None, config_name=CONFIG_NAME, version_base="1.3")(lambda _: None)()
    finally:
        sys.argv = original
