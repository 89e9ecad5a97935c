"""`playfield run`, `score` and `resume`."""

import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from harness.cli.output import columns, emit
from harness.config import CONFIG_NAME, composed, hydra_session, load_settings, settings_from, sweep_jobs
from harness.errors import InputError, PlayfieldError
from harness.running import resuming
from harness.running.experiment import Result, check_run, check_score, run_experiment, score_controller
from harness.settings import RunSettings
from harness.terminal import note

_MOST_METRICS_SHOWN = 6


def run(arguments: Namespace) -> int:
    return _launch(arguments, check_run, run_experiment)


def score(arguments: Namespace) -> int:
    return _launch(arguments, partial(check_score, arguments.path), partial(score_controller, arguments.path))


def resume(arguments: Namespace) -> int:
    result = resuming.resume(arguments.run, arguments.overrides)
    emit(arguments, result, _describe(result, with_overrides=False))
    return 0 if result["state"] in ("finished", "dry_run") else 1


def _launch(arguments: Namespace, check: Callable[[RunSettings], None], job: Callable[[RunSettings], Result]) -> int:
    overrides, folder = arguments.overrides, arguments.config_dir
    if arguments.resolve and not arguments.cfg:
        raise InputError("--resolve goes with --cfg job.")
    if folder and not folder.is_dir():
        raise InputError(f"--config-dir: {folder} is not a folder. Check the path.")
    if arguments.cfg == "job" and arguments.json:
        emit(arguments, composed(overrides, folder, resolve=arguments.resolve), [])
        return 0
    results: list[Result] = []
    errors: list[PlayfieldError] = []

    def carry_out(config: DictConfig) -> None:
        own_overrides = list(HydraConfig.get().overrides.task)
        try:
            result = job(settings_from(config))
        except PlayfieldError as error:  # Kept from Hydra, which would add lines of its own.
            errors.append(error)
            if arguments.multirun:
                note(f"Not started: {' '.join(own_overrides)}: {error}")
            return
        results.append(result | {"overrides": own_overrides})
        if not arguments.json:
            emit(arguments, {}, _describe(results[-1], with_overrides=arguments.multirun))
        if result["state"] == "interrupted":
            raise KeyboardInterrupt  # The rest of a sweep must not start.

    flags = ["--multirun"] * arguments.multirun + ["--resolve"] * arguments.resolve
    flags += ["--cfg", arguments.cfg] if arguments.cfg else []
    if arguments.multirun and not arguments.cfg:
        for one_job in sweep_jobs(overrides, folder):  # A typo in the last job must not wait for hours.
            check(load_settings(one_job, folder))
    try:
        _through_hydra(carry_out, flags, overrides, folder)
    except KeyboardInterrupt:
        if not results or results[-1]["state"] != "interrupted":
            raise
    if errors and not results:
        raise errors[0]
    if arguments.json and results:
        emit(arguments, {"runs": results} if arguments.multirun else results[0], [])
    return 0 if not errors and all(result["state"] in ("finished", "dry_run") for result in results) else 1


def _through_hydra(
    task: Callable[[DictConfig], None], flags: list[str], overrides: list[str], folder: Path | None
) -> None:
    """Hydra takes its arguments from `sys.argv`, and lets errors through only when told to."""
    os.environ["HYDRA_FULL_ERROR"] = "1"
    original, sys.argv = sys.argv, ["playfield", *flags, *overrides]
    try:
        with hydra_session(overrides, folder):
            hydra.main(config_path=None, config_name=CONFIG_NAME, version_base="1.3")(task)()
    finally:
        sys.argv = original


def _describe(result: Result, with_overrides: bool) -> Iterator[str]:
    if with_overrides:
        yield f"\n== {' '.join(result['overrides'])}"
    for task, record in result["tasks"].items():
        if record["state"] == "dry_run":
            yield f"\n{task}: dry run. See {task}/prompt.md and {task}/workspace/ in the run folder."
        elif record["state"] != "finished":
            yield f"\n{task}: {record['state'].upper()}, so it has no score. {record.get('error') or ''}".rstrip()
        else:
            yield f"\n{record['final']['problem']}/{task}"
            yield from columns(_score_rows(record["final"], record))
    yield f"\nRun folder: {result['run']}"
    if result["state"] not in ("finished", "dry_run"):
        yield f"To go on with it: playfield resume {shlex.quote(result['run'])}"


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
    yield "CPU time", f"{summary['cpu_seconds'] / summary['episodes'] * 1000:,.1f} ms an episode"
    if metrics := list(summary["metrics"].items()):
        shown = ", ".join(f"{name} {value:.4g}" for name, value in metrics[:_MOST_METRICS_SHOWN])
        yield "Metrics", shown + ", ..." * (len(metrics) > _MOST_METRICS_SHOWN)
    if added := {name: value for name, value in summary.get("protocol", {}).items() if value is not None}:
        yield "Protocol", ", ".join(f"{name} {round(value, 4):,}" for name, value in added.items())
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


def _percent(rate: float) -> str:
    """To a tenth of a point, and never rounded to all or to none."""
    return f"{rate if rate in (0, 1) else min(0.999, max(0.001, rate)):.1%}"
