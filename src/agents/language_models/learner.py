"""The training loop as a `Learner`, which the harness drives, checkpoints and exports."""

import os
import shutil
from pathlib import Path
from typing import Any

import torch

from harness import InputError, Json, Learner, Lessons, TrainingJob

from .core.loop import TrainingLoop, planned_stages
from .core.settings import PolicyConfig
from .exporting import controller_files
from .settings import SftAgentSettings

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
        config = PolicyConfig(
            model=settings.model,
            revision=settings.revision,
            scratch=settings.scratch,
            vocabulary=tutor.vocabulary(),
            seed=job.seed,
            gpu=bool(gpus),
            world_size=settings.devices or gpus or 1,
            is_frozen=not planned_stages(settings, grpo),
        )
        if "sft" in planned_stages(settings, grpo):
            job.mark_solver_labels()
        lessons = Lessons(job.problem, job.training_starts, job.step_limit, job.seed, job.folder / "boards.jsonl")
        self._loop = TrainingLoop(config, settings, grpo, lessons, job)
        self.updates = self._loop.updates_left()
        self._updates_done = 0

    def update(self, number: int) -> dict[str, float]:
        loop, best = self._loop, self._loop.best.record
        metrics = loop.update()
        self.is_timed = "learning_rate" in metrics
        # A new best model is saved at once. So is the model before its first validation, which may overrun the time.
        self.wants_checkpoint = loop.best.record != best or (loop.state.must_validate and not best)
        self.actions_per_update = int(metrics.pop("actions", 0))
        self.updates = number + 1 + self._loop.updates_left()
        self._updates_done = number + 1
        return metrics

    def save(self, folder: Path) -> None:
        self._loop.save(folder)
        (folder / "updates").write_text(str(self._updates_done))

    def restore(self, folder: Path) -> None:
        self._loop.restore(folder)
        self._updates_done = int((folder / "updates").read_text())
        self.updates = self._updates_done + self._loop.updates_left()

    def export(self, folder: Path) -> None:
        if best := self._loop.best.path:
            shutil.copytree(best, folder / "model", copy_function=_link_or_copy)
        else:
            self._loop.policy.export(folder / "model")
        self._check_memory(sum(path.stat().st_size for path in (folder / "model").glob("*.safetensors")) >> 20)
        for name, text in controller_files(self._job.settings.generation).items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")

    def _check_memory(self, megabytes: int) -> None:
        """Refuse a model that the controller has no memory for, since it would score zero."""
        if (needed := megabytes + _MEGABYTES_FOR_LIBRARIES) > self._job.run_settings.controller.memory_mb:
            raise InputError(f"the controller needs at least {needed} MB. Raise controller.memory_mb.")

    def conclude(self) -> bool:
        return self._loop.conclude()

    def facts(self) -> dict[str, Json]:
        state, best = self._loop.state, self._loop.best.record
        caveat = state.divergence
        if best and state.validated_at != state.updates:
            caveat = (
                caveat or f"update {best['update']:,} was exported, and the last of {state.updates:,} was not validated"
            )
        return self._loop.policy.facts() | {
            "exported_update": best["update"] if best else state.updates,
            "caveat": caveat,
        }


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
