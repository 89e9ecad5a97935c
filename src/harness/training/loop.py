"""The training loop, in the trainer's process: updates, checkpoints, exports and submissions within the budget."""

import math
import time
from pathlib import Path
from typing import Any

from harness.errors import PlayfieldError
from harness.store.snapshot import ENTRY
from harness.training.channel import Channel
from harness.training.checkpoints import Checkpoints, Position, flush_tree, fresh_folder
from harness.training.job import TrainingJob
from harness.training.learner import Learner
from harness.training.reserve import Reserve

EXPORT = ".export"
_CUT_SHORT = ("walltime_limit", "real_action_limit", "stop_file")


class Loop:
    def __init__(self, job: TrainingJob[Any], learner: Learner, channel: Channel, reserve: Reserve) -> None:
        self._job, self._learner, self._channel, self._reserve = job, learner, channel, reserve
        self._checkpoints = Checkpoints(job.folder / "checkpoints")
        began = time.monotonic()
        self._at = self._saved = self._checkpoints.restore(learner.restore, job.note)
        self._seconds_to_restore, self._saved_when = time.monotonic() - began, 0.0

    def run(self) -> str | None:
        """Train until it must end, and return why; or None, to make way for a submission that needs the GPU."""
        learner, call = self._learner, self._channel.call
        call("began", **self._at._asdict(), total_steps=self._total_steps(), unit=learner.unit, facts=learner.facts())
        self._save()  # A broken export shows at once, and from here on there is always a controller.
        first = self._at.updates
        while True:
            allowance = call("allowance")
            if reason := self._reason_to_end(allowance):
                self._save()
                if reason in _CUT_SHORT and learner.conclude():
                    self._at = self._at._replace(updates=self._at.updates + 1)  # So that it is submitted anew.
                    self._export()
                return reason
            if (due := self._submissions_due(allowance)) > allowance["submissions"]:
                self._save()
                if not call("submit", due=due):
                    return None
                continue
            self._update(is_warm=self._at.updates > first)
            is_time = time.monotonic() - self._saved_when >= self._job.settings.checkpoint_seconds
            if is_time or self._at.updates == 1 or learner.wants_checkpoint:
                self._save()

    def _update(self, *, is_warm: bool) -> None:
        learner, at, began = self._learner, self._at, time.monotonic()
        values = {name: float(value) for name, value in learner.update(at.updates).items()}
        if is_warm and learner.is_timed:  # The first update compiles, so it tells nothing of the next.
            self._reserve.recent_updates.append(time.monotonic() - began)
        for name, value in values.items():
            if "loss" in (name.partition("/")[0], name[-4:]) and not math.isfinite(value):
                raise PlayfieldError(
                    f"training diverged: {name} is {value} in update {at.updates + 1}. Lower the learning rate. "
                    "The workspace holds the controller of the last checkpoint."
                )
        self._at = Position(
            at.updates + 1, at.steps + learner.steps_per_update, at.actions + learner.actions_per_update
        )
        self._channel.call(
            "updated",
            **self._at._asdict(),
            total_steps=self._total_steps(),
            values={name: value for name, value in values.items() if math.isfinite(value)},
        )

    def _planned(self) -> int:
        """The learner's updates, or as many of them as the limit on actions allows."""
        limit, each = self._job.run_settings.limits.max_actions_per_task, self._learner.actions_per_update
        if not (limit and each):
            return self._learner.updates
        return min(self._learner.updates, self._at.updates + (limit - self._at.actions) // each)

    def _total_steps(self) -> int:
        return self._at.steps + max(0, self._planned() - self._at.updates) * self._learner.steps_per_update

    def _reason_to_end(self, allowance: dict[str, Any]) -> str | None:
        if self._at.updates >= self._planned():
            return "agent_done" if self._at.updates >= self._learner.updates else "real_action_limit"
        reason: str | None = allowance["stop"]
        if reason or (left := allowance["seconds_left"]) is None:
            return reason
        return "walltime_limit" if left < self._reserve.seconds(allowance["seconds"], left) else None

    def _submissions_due(self, allowance: dict[str, Any]) -> int:
        """By updates or by time, whichever is further on. The last one is made after the loop."""
        wanted: int = self._job.settings.n_submissions
        due = self._at.updates * wanted // self._planned()
        if self._at.updates and allowance["seconds_left"] is not None:
            due = max(due, int(wanted * allowance["seconds"] / (allowance["seconds"] + allowance["seconds_left"])))
        return min(due, wanted - 1)

    def _check_size(self, export: Path) -> None:
        """A submission would leave files out, and only after all the training."""
        size = sum(path.stat().st_size for path in export.rglob("*") if path.is_file())
        if size > (limit := self._job.run_settings.controller.max_size_mb) << 20:
            raise PlayfieldError(
                f"the controller has {math.ceil(size / (1 << 20)):,} MB, and the limit is {limit:,}. "
                "Raise controller.max_size_mb."
            )

    def _save(self) -> None:
        if self._saved_when and self._at == self._saved:
            return
        began = time.monotonic()
        if self._at != self._saved:
            self._checkpoints.write(self._at, self._learner.save)
        else:  # Until this process has written one, the time to read one is the best guess.
            began -= self._seconds_to_restore
        self._export()
        self._saved, self._saved_when = self._at, time.monotonic()
        self._reserve.seconds_to_save = self._saved_when - began

    def _export(self) -> None:
        export = fresh_folder(self._job.folder / EXPORT)
        self._learner.export(export)
        if not (export / ENTRY).is_file():
            raise PlayfieldError(f"{type(self._learner).__name__}.export wrote no {ENTRY}.")
        self._check_size(export)
        flush_tree(export)
        self._channel.call("exported", updates=self._at.updates, steps=self._at.steps, facts=self._learner.facts())
