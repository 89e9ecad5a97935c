"""Weights & Biases. It only mirrors the run's record, so no fault of its own may end the run."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from harness.problem import Extra
from harness.terminal import note
from harness.training.settings import TrainerSettings

if TYPE_CHECKING:
    from harness.running.session import Session

EXTRA = Extra("wandb", ("wandb",))
_SECONDS_TO_LOG_IN = 60


class Tracker:
    def __init__(self, settings: TrainerSettings, session: "Session") -> None:
        self._run: Any = None
        self._task = session.task_name
        if settings.wandb:
            with self._sparing_the_run():
                self._start(settings, session)

    def _start(self, settings: TrainerSettings, session: "Session") -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        folder, is_offline = session.state_folder, settings.wandb == "offline"
        task_folder = folder.parent
        self._run = wandb.init(
            mode=settings.wandb,
            project=settings.wandb_project,
            group=session.run_settings.experiment_name,
            name=f"{task_folder.parent.name}/{task_folder.name}",
            id=hashlib.sha256(os.fsencode(task_folder)).hexdigest()[:16],  # The same after a resume.
            resume=None if is_offline else "allow",
            config=session.run_settings.model_dump(mode="json") | {"task": session.task_name},
            dir=folder,
            reinit="create_new",  # Tasks may run side by side.
            settings=wandb.Settings(
                console="off",
                silent=True,
                login_timeout=_SECONDS_TO_LOG_IN,
                x_disable_stats=is_offline,
                x_disable_meta=is_offline,
            ),
        )
        self._run.define_metric("*", step_metric="step")
        session.describe(wandb={"id": self._run.id, "url": None if is_offline else self._run.url})

    def log(self, step: int, values: Mapping[str, float]) -> None:
        if self._run:
            with self._sparing_the_run():
                self._run.log({**values, "step": step})

    def close(self) -> None:
        if self._run:
            with self._sparing_the_run():
                self._run.finish()

    @contextmanager
    def _sparing_the_run(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            cause = str(error).partition("\n")[0]
            note(f"{self._task}: Weights & Biases failed ({cause}). events.jsonl still gets every value.")
