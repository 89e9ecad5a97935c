"""`playfield run`, `score` and `resume`."""

import os
import shlex
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import hydra
from hydra.core.utils import env_override

from harness.audit.closing import closing_lines
from harness.cli.output import columns, emit
from harness.config import CONFIG_NAME, composed, hydra_session
from harness.errors import InputError
from harness.running import resuming
from harness.running.experiment import Result, check_run, check_score, run_experiment, score_controller
from harness.settings import RunSettings
from harness.splits.key import find_key
from harness.store.run_folder import DONE
from harness.store.sweep_folder import SweepFolder, is_sweep
from harness.sweeps.planning import plan
from harness.sweeps.sweeping import Sweep

_MOST_METRICS_SHOWN = 6


def run(arguments: Namespace) -> int:
    return _launch(arguments, check_run, run_experiment, command="run")


def score(arguments: Namespace) -> int:
    path, facts = arguments.path, {"command": "score", "scored": str(arguments.path.resolve())}
    return _launch(arguments, partial(check_score, path), partial(score_controller, path), **facts)


def resume(arguments: Namespace) -> int:
    if is_sweep(arguments.run):
        return _sweep(arguments, SweepFolder.read(arguments.run, find_key()), arguments.overrides)
    return _end(arguments, resuming.resume(arguments.run, arguments.overrides))


def _launch(
    arguments: Namespace, check: Callable[[RunSettings], None], job: Callable[[RunSettings], Result], **facts: str
) -> int:
    overrides, folder = arguments.overrides, arguments.config_dir
    if arguments.resolve and not arguments.cfg:
        raise InputError("--resolve goes with --cfg job.")
    if folder and not folder.is_dir():
        raise InputError(f"--config-dir: {folder} is not a folder. Check the path.")
    if arguments.cfg:
        _show_configuration(arguments)
        return 0
    planned = plan(overrides, folder, multirun=arguments.multirun)
    if not planned.is_sweep:
        ((own_overrides, settings),) = planned.jobs
        return _end(arguments, planned.carry_out_alone(partial(job, settings)) | {"overrides": own_overrides})
    with env_override(planned.config.hydra.job.env_set):
        for _, settings in planned.jobs:
            check(settings)
    return _sweep(arguments, planned.write(**facts), [])


def _end(arguments: Namespace, result: Result) -> int:
    is_done = result["state"] in DONE
    emit(arguments, result, [*_describe(result), *([] if is_done else [_how_to_go_on(result["run"])])])
    return 0 if is_done else 1


def _sweep(arguments: Namespace, folder: SweepFolder, overrides: list[str]) -> int:
    common = set.intersection(*(set(job.overrides) for job in folder.jobs)) if len(folder.jobs) > 1 else set()

    def show(result: Result) -> None:
        if not arguments.json and (result["state"] != "waiting" or "error" in result):
            own = " ".join(override for override in result["overrides"] if override not in common)
            emit(arguments, {}, [f"\n== {own}", *_describe(result)])

    results = Sweep(folder, show).carry_out(overrides)
    states = Counter(result["state"] for result in results)
    lines = [f"\nJobs: {', '.join(f'{count} {state}' for state, count in states.items())}."]
    if states["finished"]:
        groups = sorted({str(Path(result["run"]).parent) for result in results})
        lines.append(f"To compare them: playfield report {shlex.join(groups)}")
    if not (is_done := states.keys() <= set(DONE)):
        lines.append(_how_to_go_on(str(folder.path)))
    emit(arguments, {"sweep": str(folder.path), "runs": results}, lines)
    return 0 if is_done else 1


def _how_to_go_on(path: str) -> str:
    return f"To go on with it: playfield resume {shlex.quote(path)}"


def _show_configuration(arguments: Namespace) -> None:
    overrides, folder = arguments.overrides, arguments.config_dir
    if arguments.cfg == "job" and arguments.json:
        emit(arguments, composed(overrides, folder, resolve=arguments.resolve), [])
        return
    flags = ["--multirun"] * arguments.multirun + ["--resolve"] * arguments.resolve + ["--cfg", arguments.cfg]
    # Hydra takes its arguments from `sys.argv`, and lets errors through only when told to.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    original, sys.argv = sys.argv, ["playfield", *flags, *overrides]
    try:
        with hydra_session(overrides, folder):
            hydra.main(config_path=None, config_name=CONFIG_NAME, version_base="1.3")(lambda _: None)()
    finally:
        sys.argv = original


def _describe(result: Result) -> Iterator[str]:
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
