"""Hands jobs to one of Hydra's launchers, and looks after those whose worker dies."""

import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.background import in_background
from harness.errors import PlayfieldError
from harness.store.liveness import is_held
from harness.store.run_folder import DONE, RunFolder, read_record
from harness.store.sweep_folder import Job
from harness.sweeps.jobs import RemoteJobs
from harness.sweeps.local_signals import end_local_jobs, shielding_children
from harness.sweeps.ray_cluster import is_ray, ray_cluster
from harness.terminal import note, progress

_Ending = Literal["returned", "broke down", "cancelled"]
_ROUNDS = 2
_UNDER_WAY = ("waiting", "running")
_SECONDS_BETWEEN_LOOKS, _SECONDS_FOR_A_WORKER_TO_START = 1, 10


def launch(context: HydraContext, config: DictConfig, jobs: list[Job], overrides: Sequence[str]) -> None:
    with ExitStack() as engine:
        environment = engine.enter_context(ray_cluster(config.hydra.launcher)) if is_ray(config.hydra.launcher) else {}
        size = config.hydra.sweeper.get("max_batch_size") or len(jobs)
        for first in range(0, len(jobs), size):
            if not _see_through(context, config, jobs[first : first + size], first, overrides, environment):
                return


def _see_through(
    context: HydraContext,
    config: DictConfig,
    jobs: list[Job],
    first: int,
    overrides: Sequence[str],
    environment: dict[str, str],
) -> bool:
    """One batch, whose jobs Hydra numbers from `first`. Return False if it was cancelled."""
    is_local = config.hydra.launcher._target_.endswith("submitit_launcher.LocalLauncher")
    for rounds_left in reversed(range(_ROUNDS)):
        for job in jobs:
            with suppress(PlayfieldError), RunFolder.reopen(job.run) as folder:
                if folder.record["state"] not in DONE:
                    folder.queue()
        task = RemoteJobs({number: job.run for number, job in enumerate(jobs, first)}, list(overrides), environment)
        launcher = Plugins.instance().instantiate_launcher(context, task, config)
        with _following(jobs), shielding_children() if is_local else nullcontext():
            reasons, ending = _one_round(launcher, jobs, first)
        lost = [(job, reason) for job, reason in zip(jobs, reasons, strict=True) if _record_loss(job.run, reason)]
        if not (lost and ending == "broke down" and rounds_left):
            break
        jobs = [job for job, _ in lost]
        note(f"Starting {len(jobs)} again. The cause for the first: {lost[0][1]}")
    return ending != "cancelled"


def _one_round(launcher: Any, jobs: list[Job], first: int) -> tuple[list[str], _Ending]:
    """For each job, what to record should it have come to no end; and how the round ended."""
    try:
        returned = launcher.launch([job.overrides for job in jobs], initial_job_idx=first)
        return [str(one._return_value) for one in returned], "returned"
    except (Exception, KeyboardInterrupt) as error:
        # A launcher gives up at the first worker that dies, while the others are still at work.
        handles = _submitted(error)
        try:
            if isinstance(error, KeyboardInterrupt):
                raise
            for handle in handles:
                handle.wait()
            _await_rest(jobs, 0 if handles else _SECONDS_FOR_A_WORKER_TO_START)
        except KeyboardInterrupt:
            _leave(handles)
            raise
        if len(handles) != len(jobs):
            cause = str(error).strip().partition("\n")[0]
            return [f"the launcher failed: {type(error).__name__}: {cause}"] * len(jobs), "broke down"
        reasons = [f"its worker died (job {one.job_id}, {one.state}). See {one.paths.stderr}." for one in handles]
        return reasons, "cancelled" if any(one.state.startswith("CANCELLED") for one in handles) else "broke down"


def _submitted(error: BaseException) -> list[Any]:
    """Submitit's handles on its jobs. Its launcher keeps them to itself, but for the frame that was left."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "launch" and "submitit" in frame.f_globals["__name__"]:
            return list(frame.f_locals.get("jobs", ()))
    return []


def _leave(handles: list[Any]) -> None:
    """A closed terminal must not cost a day in a cluster's queue, but this machine's jobs end with us."""
    if handles and type(handles[0]).__name__ != "LocalJob":
        note(f"The jobs go on. To end them: scancel {handles[0].job_id.partition('_')[0]}")
        return
    end_local_jobs(handles)


def _await_rest(jobs: list[Job], quiet_seconds: float) -> None:
    busy_at = time.monotonic()
    while (is_busy := any(is_held(job.run) for job in jobs)) or time.monotonic() - busy_at < quiet_seconds:
        busy_at = time.monotonic() if is_busy else busy_at
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _record_loss(run: Path, reason: str) -> bool:
    with suppress(PlayfieldError), RunFolder.reopen(run) as folder:
        if folder.record["state"] in _UNDER_WAY:
            folder.fail(reason)
            return True
    return False


@contextmanager
def _following(jobs: list[Job]) -> Iterator[None]:
    def follow(done: threading.Event) -> None:
        left = {job.run for job in jobs}
        with progress("Jobs", len(jobs)) as advance:
            while not done.wait(_SECONDS_BETWEEN_LOOKS):
                ended = set(filter(_has_ended, left))
                left -= ended
                if ended:
                    advance(len(ended))

    with in_background("jobs", follow):
        yield


def _has_ended(run: Path) -> bool:
    with suppress(PlayfieldError, OSError):
        return read_record(run)["state"] not in _UNDER_WAY
    return False
