"""Hands jobs to one of Hydra's launchers, and looks after those whose worker dies."""

import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.errors import PlayfieldError
from harness.store.liveness import is_held
from harness.store.run_folder import DONE, RunFolder, read_record
from harness.store.sweep_folder import Job
from harness.sweeps.jobs import RemoteJobs
from harness.sweeps.ray_cluster import is_ray, ray_cluster
from harness.terminal import note, progress

_ROUNDS = 2
_UNDER_WAY = ("waiting", "running")
_SECONDS_BETWEEN_LOOKS, _SECONDS_FOR_A_WORKER_TO_START = 1, 10


def launch(context: HydraContext, config: DictConfig, jobs: list[Job], overrides: Sequence[str]) -> None:
    with ExitStack() as engine:
        environment = engine.enter_context(ray_cluster(config.hydra.launcher)) if is_ray(config.hydra.launcher) else {}
        for rounds_left in reversed(range(_ROUNDS)):
            for job in jobs:
                with suppress(PlayfieldError), RunFolder.reopen(job.run) as folder:
                    if folder.record["state"] not in DONE:
                        folder.queue()
            task = RemoteJobs([job.run for job in jobs], list(overrides), environment)
            launcher = Plugins.instance().instantiate_launcher(context, task, config)
            with _following(jobs):
                reasons, may_try_again = _one_round(launcher, jobs)
            lost = [(job, reason) for job, reason in zip(jobs, reasons, strict=True) if _record_loss(job.run, reason)]
            if not (lost and may_try_again and rounds_left):
                return
            jobs = [job for job, _ in lost]
            note(f"Starting {len(jobs)} again. The cause for the first: {lost[0][1]}")


def _one_round(launcher: Any, jobs: list[Job]) -> tuple[list[str], bool]:
    """For each job, what to record should it have come to no end; and whether another round may help."""
    try:
        returned = launcher.launch([job.overrides for job in jobs], initial_job_idx=0)
        return [str(one._return_value) for one in returned], False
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
            return [f"the launcher failed: {type(error).__name__}: {cause}"] * len(jobs), True
        reasons = [f"its worker died (job {one.job_id}, {one.state}). See {one.paths.stderr}." for one in handles]
        return reasons, not any(handle.state.startswith("CANCELLED") for handle in handles)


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
    for handle in handles:
        handle.cancel()
    for handle in handles:
        handle.wait()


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
    done = threading.Event()

    def follow() -> None:
        left = {job.run for job in jobs}
        with progress("Jobs", len(jobs)) as advance:
            while not done.wait(_SECONDS_BETWEEN_LOOKS):
                ended = set(filter(_has_ended, left))
                left -= ended
                if ended:
                    advance(len(ended))

    thread = threading.Thread(target=follow, name="jobs", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _has_ended(run: Path) -> bool:
    with suppress(PlayfieldError, OSError):
        return read_record(run)["state"] not in _UNDER_WAY
    return False
