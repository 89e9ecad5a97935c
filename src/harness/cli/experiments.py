"""`playfield run`, `score` and `resume`."""

import os
import shlex
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import hydra
from hydra.core.utils import env_override

from harness.cli.describing import describe
from harness.cli.output import emit
from harness.config import CONFIG_NAME, composed, hydra_session
from harness.errors import InputError
from harness.running import resuming
from harness.running.experiment import Result, check_run, check_score, run_experiment, score_controller
from harness.settings import RunSettings
from harness.splits.key import find_key
from harness.store.run_folder import DONE
from harness.store.sweep_folder import SweepFolder, is_sweep
from harness.sweeps.planning import first_job, plan
from harness.sweeps.sweeping import Sweep
from harness.terminal import note


def run(arguments: Namespace) -> int:
    return _launch(arguments, check_run, run_experiment, command="run")


def score(arguments: Namespace) -> int:
    path = Path(os.path.realpath(arguments.path))  # Hydra may change the working folder.
    facts = {"command": "score", "scored": str(path)}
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
    emit(arguments, result, [*describe(result), *([] if is_done else [_how_to_go_on(result["run"])])])
    return 0 if is_done else 1


def _sweep(arguments: Namespace, folder: SweepFolder, overrides: list[str]) -> int:
    common = set.intersection(*(set(job.overrides) for job in folder.jobs)) if len(folder.jobs) > 1 else set()

    def show(result: Result) -> None:
        if not arguments.json and (result["state"] != "waiting" or "error" in result):
            own = " ".join(override for override in result["overrides"] if override not in common)
            emit(arguments, {}, [f"\n== {own}", *describe(result)])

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
