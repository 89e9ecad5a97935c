"""One job of a sweep. It takes its run up from wherever it is, so it may be started any number of times."""

import copy
import os
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus, configure_log, env_override, run_job
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from harness.errors import NewerFormat, PlayfieldError
from harness.running.resuming import take_up
from harness.store.run_folder import RunFolder
from harness.sweeps.local_signals import heeding_interrupts
from harness.terminal import note


def carry_out(run: Path, overrides: Sequence[str], cancel: threading.Event | None = None) -> PlayfieldError | None:
    """What kept it from its tasks is recorded in its run, if that can be, and returned."""
    try:
        folder = RunFolder.reopen(run)
    except (PlayfieldError, OSError) as error:
        return _explained(error)
    with folder:
        try:
            take_up(folder, overrides, cancel)
        except Exception as error:  # One job's breakdown spares the others.
            failure = _explained(error)
            if not isinstance(failure, NewerFormat):
                with suppress(OSError):
                    folder.fail(str(failure))
            return failure
    return None


def settle(config: DictConfig, number: int | None) -> None:
    """Fill in what Hydra knows only once a job starts. A run that is no sweep has no number."""
    hydra = config.hydra
    if number is not None:
        hydra.job.id = hydra.job.num = number
    HydraConfig.instance().set_config(copy.deepcopy(config))  # For ${hydra:...}.
    folder = hydra.run.dir if number is None else os.path.join(hydra.sweep.dir, str(hydra.sweep.subdir))
    hydra.runtime.output_dir = os.path.abspath(folder)
    if hydra.job.env_set:
        HydraConfig.instance().set_config(copy.deepcopy(config))
        OmegaConf.resolve(hydra.job.env_set)


def as_hydra_job(context: HydraContext, config: DictConfig, work: Callable[[], object], *, in_sweep: bool) -> JobReturn:
    """With its callbacks, logging, variables and working folder. These are the whole process's, so one at a time."""
    folder, subfolder = ("hydra.sweep.dir", "hydra.sweep.subdir") if in_sweep else ("hydra.run.dir", None)
    return run_job(lambda _: work(), config, folder, subfolder, context)


def start_hydras_log(config: DictConfig) -> None:
    configure_log(config.hydra.hydra_logging, config.hydra.verbose)


def why_not_together(configs: Sequence[DictConfig]) -> str | None:
    """A setting by which these jobs can't share one process at one time, if there is any."""
    if configs[0].hydra.callbacks:
        return "hydra.callbacks"
    if any(config.hydra.output_subdir is not None for config in configs):
        return "hydra.output_subdir"
    first, *others = map(_of_the_process, configs)
    return next((name for other in others for name in first if other[name] != first[name]), None)


def _of_the_process(config: DictConfig) -> dict[str, Any]:
    hydra = config.hydra
    HydraConfig.instance().set_config(copy.deepcopy(config))  # For ${hydra:...}.
    return {
        "hydra.job.env_set": dict(hydra.job.env_set),
        "hydra.job.chdir": hydra.job.chdir and hydra.runtime.output_dir,
        "hydra.job_logging": OmegaConf.to_container(hydra.job_logging, resolve=True),
        "hydra.verbose": hydra.verbose,
    }


def value_of(returned: JobReturn) -> Any:
    """Without the line that Hydra adds to an error."""
    if returned.status == JobStatus.FAILED:
        raise returned._return_value
    return returned._return_value


def _explained(error: Exception) -> PlayfieldError:
    if isinstance(error, PlayfieldError):
        return error
    if not isinstance(error, OSError):
        note(traceback.format_exc())
    return PlayfieldError(f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class RemoteJobs:
    """What a launcher pickles and sends. The key is not in it: each worker finds that as any run does."""

    runs: dict[int, Path]
    """By Hydra's number of the job."""
    overrides: list[str]
    environment: dict[str, str]

    def __call__(self, _: DictConfig) -> str | None:
        try:
            with env_override(self.environment), heeding_interrupts():
                failure = carry_out(self.runs[HydraConfig.get().job.num], self.overrides)
        except KeyboardInterrupt:
            return "it was interrupted."
        return None if failure is None else str(failure)
