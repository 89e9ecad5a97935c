"""A course of training, as the harness's loop drives it."""

import os
import shutil
from pathlib import Path
from typing import Any

import torch

from agents.language_models.core.course import Course, planned_stages
from agents.language_models.core.settings import Origin
from agents.language_models.exporting import controller_files
from agents.language_models.settings import SftAgentSettings
from harness import InputError, Json, Learner, Lessons, TrainingJob

_MEGABYTES_FOR_LIBRARIES = 700


class LanguageLearner(Learner):
    unit = "updates"

    def __init__(self, job: TrainingJob[Any]) -> None:
        settings: SftAgentSettings = job.settings
        self._job, grpo, tutor = job, getattr(settings, "grpo", None), job.problem.tutor()
        assert tutor
        gpus = torch.cuda.device_count() if settings.device != "cpu" and torch.cuda.is_available() else 0
        if settings.device == "gpu" and not gpus:
            raise InputError("agent.device=gpu, and PyTorch could not open one. Free the GPU, and resume the run.")
        origin = Origin(
            model=settings.model,
            revision=settings.revision,
            scratch=settings.scratch,
            vocabulary=tutor.vocabulary(),
            seed=job.seed,
            gpu=bool(gpus),
            processes=settings.devices or gpus or 1,
            is_frozen=not planned_stages(settings, grpo),
        )
        lessons = Lessons(job.problem, job.training_starts, job.step_limit, job.seed, job.folder / "boards.jsonl")
        self._course = Course(origin, settings, grpo, lessons, job)
        self.updates = self._course.updates_left()
        self._done = 0

    def update(self, number: int) -> dict[str, float]:
        course, best = self._course, self._course.best.record
        values = course.update()
        self.is_timed = "learning_rate" in values
        # A new best is handed over at once. So is the model before its first validation, which may overrun the time.
        self.wants_checkpoint = course.best.record != best or (course.at.must_validate and not best)
        self.actions_per_update = int(values.pop("actions", 0))
        self.updates = number + 1 + self._course.updates_left()
        self._done = number + 1
        return values

    def save(self, folder: Path) -> None:
        self._course.save(folder)
        (folder / "updates").write_text(str(self._done))

    def restore(self, folder: Path) -> None:
        self._course.restore(folder)
        self._done = int((folder / "updates").read_text())
        self.updates = self._done + self._course.updates_left()

    def export(self, folder: Path) -> None:
        if best := self._course.best.model:
            shutil.copytree(best, folder / "model", copy_function=_link_or_copy)
        else:
            self._course.crew.student.export(folder / "model")
        self._check_memory(sum(path.stat().st_size for path in (folder / "model").glob("*.safetensors")) >> 20)
        for name, text in controller_files(self._job.settings.generation).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")

    def _check_memory(self, megabytes: int) -> None:
        """Otherwise all the training would end in a score of zero."""
        if (needed := megabytes + _MEGABYTES_FOR_LIBRARIES) > self._job.run_settings.controller.memory_mb:
            raise InputError(f"the controller needs at least {needed} MB. Raise controller.memory_mb.")

    def conclude(self) -> bool:
        return self._course.conclude()

    def facts(self) -> dict[str, Json]:
        at, best = self._course.at, self._course.best.record
        caveat = at.breakdown
        if best and at.validated_at != at.updates:
            caveat = (
                caveat or f"update {best['update']:,} was exported, and the last of {at.updates:,} was not validated"
            )
        return self._course.crew.student.facts() | {
            "exported_update": best["update"] if best else at.updates,
            "caveat": caveat,
        }


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
