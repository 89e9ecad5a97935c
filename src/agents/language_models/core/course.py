"""A course of training: its stages, their validations, and what follows when GRPO has nothing left to learn from."""

import json
import math
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any, Protocol

from .base import InputError
from .best import Best
from .crew import Crew
from .rollouts import Lessons, roll_out
from .sampling import Sampler
from .schedule import Schedule
from .settings import CourseSettings, GrpoSettings, Origin, Stage
from .updates import grpo_update, sft_update
from .vllm_sampling import VllmSampler

FORMAT = 1
_STATE = "course.json"
_UPDATES_PER_VALIDATION = 20


class Host(Protocol):
    """Whoever runs the course."""

    folder: Path

    def seconds_to_train(self) -> float | None: ...

    def note(self, text: str) -> None: ...

    def record(self, kind: str, /, **fields: Any) -> None: ...


@dataclass
class Position:
    stages: list[str]
    """The present one and those to come: `sft`, `grpo`, or `grpo_hard` for GRPO on hard boards alone."""
    updates: int = 0
    boards: int = 0
    """How many were used, and so the number of the next."""
    idle_updates: int = 0
    """GRPO's latest updates in a row in which no group's returns differed."""
    last_stage: str = "start"
    must_validate: bool = False
    validated_at: int | None = None
    seconds_to_validate: float = 0.0
    breakdown: str | None = None


class Course:
    def __init__(
        self, origin: Origin, settings: CourseSettings, grpo: GrpoSettings | None, lessons: Lessons, host: Host
    ) -> None:
        self._settings, self._grpo, self._lessons, self._host, self._seed = settings, grpo, lessons, host, origin.seed
        self.at = Position(planned_stages(settings, grpo))
        self.crew = crew = Crew(origin, settings, host.folder, host.note)
        self._sampler: Sampler = crew
        if settings.generation.engine == "vllm":
            student = crew.student
            self._sampler = VllmSampler(
                settings.generation, student.chat.stop_ids, host.folder / ".vllm", student.export
            )
        self.best = Best(host.folder / "best")
        self._schedule: Schedule | None = None

    def updates_left(self) -> int:
        """An estimate, but never 0 before the end. Validations count as updates."""
        if not (schedule := self._schedule):
            return len(self.at.stages) + self.at.must_validate
        later = schedule.seconds_for_later / schedule.seconds_per_update if schedule.seconds_per_update else 0
        return 1 + self._stage_updates_left() + max(len(self.at.stages) - 1, int(later))

    def update(self) -> dict[str, float]:
        """A step of learning, or a validation."""
        at = self.at
        if at.must_validate:
            return self._validate()
        schedule = self._schedule or self._begin(self._stage().updates)
        name, stage = at.stages[0], self._stage()
        if name != "sft" and at.validated_at != at.updates and not schedule.done:
            return self._validate()  # What GRPO begins from is protected too.
        values = {}
        if left := self._stage_updates_left():
            began, rate = time.monotonic(), schedule.learning_rate(stage)
            learnt = self._learn(stage, rate)
            if not math.isfinite(learnt.get("loss", 0)) and self.best.record:
                return self._break_off()
            values = {"actions": learnt.pop("actions"), "learning_rate": rate}
            values |= {f"{name.partition('_')[0]}/{key}": value for key, value in learnt.items()}
            schedule.advance(left, time.monotonic() - began)
            at.updates, at.last_stage = at.updates + 1, name
        is_idle = isinstance(stage, GrpoSettings) and at.idle_updates >= stage.patience
        is_due = schedule.is_validation_due(stage)
        schedule.validated += is_due
        is_due = is_due and schedule.spare_validations(self._host.seconds_to_train(), at.seconds_to_validate) > 0
        if is_over := left <= 1:
            at.stages.pop(0)
            self._schedule = None
        elif is_idle:
            self._move_on(schedule, values["grpo/solve_rate"])
        at.must_validate = (is_over or is_idle or is_due) and at.validated_at != at.updates
        return values

    def conclude(self) -> bool:
        """Give what was learnt since the last validation its chance. Whether there was any."""
        if has_learnt := self.best.record is not None and self.at.validated_at != self.at.updates:
            self._validate()
        return has_learnt

    def _stage(self) -> Stage:
        if self.at.stages[0] == "sft":
            return self._settings.sft
        assert self._grpo
        return self._grpo if self.at.stages[0] == "grpo" else self._grpo.model_copy(update={"hard_share": 1.0})

    def _stage_updates_left(self) -> int:
        assert self._schedule
        left = self._host.seconds_to_train()
        # Until a validation has been timed, it is guessed at from the updates.
        guess = min(_UPDATES_PER_VALIDATION, self._schedule.done / 2) * self._schedule.seconds_per_update
        return self._schedule.updates_left(self._stage(), left, self.at.seconds_to_validate or guess)

    def _begin(self, most_updates: int | None, reason: str | None = None) -> Schedule:
        left, has_share = self._host.seconds_to_train(), len(self.at.stages) > 1 and most_updates is None
        self._schedule = Schedule(
            most_updates, left * self._grpo.time_share if left and has_share and self._grpo else 0
        )
        self.at.idle_updates = 0
        self._prepare_crew()
        self._host.record("stage", name=self.at.stages[0], update=self.at.updates, reason=reason)
        self._host.note(f"stage {self.at.stages[0]}" + (f": {reason}" if reason else ""))
        return self._schedule

    def _prepare_crew(self) -> None:
        stage = self._stage()
        self.crew.tell_all("begin", stage.model_dump() if isinstance(stage, GrpoSettings) else None)

    def _move_on(self, schedule: Schedule, solve_rate: float) -> None:
        """The rest of GRPO's budget goes to harder boards if these are too easy, and otherwise to demonstrations."""
        is_too_easy = solve_rate >= 0.5 and self._stage().hard_share < 1
        reason = f"no group's returns differed in {self.at.idle_updates} updates, with {solve_rate:.0%} solved"
        has_end = schedule.most_updates is not None or self._host.seconds_to_train() is None
        rest = schedule.updates_left(self._stage(), None, 0) if has_end else None
        self.at.stages[0] = "grpo_hard" if is_too_easy else "sft"
        self._begin(rest, reason)

    def _break_off(self) -> dict[str, float]:
        """There is a validated model, and it must not be lost with the run."""
        at = self.at
        at.breakdown = f"{at.stages[0]} diverged in update {at.updates + 1:,}, so the best model before it was exported"
        self._host.note(at.breakdown)
        at.stages, at.validated_at, self._schedule = [], at.updates, None
        return {}

    def _learn(self, stage: Stage, rate: float) -> dict[str, float]:
        at, rng = self.at, Random(f"{self._seed} update {self.at.updates}")
        if isinstance(stage, GrpoSettings):
            values = grpo_update(self.crew, self._sampler, self._lessons, stage, at.boards, rate, rng)
            at.boards += stage.groups
            at.idle_updates = 0 if values["groups_kept"] else at.idle_updates + 1
            return values
        self._sampler.rest()
        values = sft_update(self.crew, self._lessons, self._settings.sft, at.boards, rate, rng)
        at.boards += self._settings.sft.batch
        return values

    def _validate(self) -> dict[str, float]:
        at, settings, student = self.at, self._settings, self.crew.student
        began, count = time.monotonic(), settings.validation_boards
        boards = [("held_back", number) for number in range(count)]
        played = roll_out(
            self._lessons, student.chat, self._sampler, boards, settings.generation.temperature, self._seed
        )
        score = {"solve_rate": fmean(each.solved for each in played), "return": fmean(each.total for each in played)}
        facts = {"stage": at.last_stage, "update": at.updates, "boards": count, **score}
        is_best = self.best.offer(facts, student.export)
        self._host.record("validation", **facts, is_best=is_best)
        self._host.note(f"update {at.updates:,}: {score['solve_rate']:.1%} of {count} held-back boards solved")
        at.must_validate, at.validated_at, at.seconds_to_validate = False, at.updates, time.monotonic() - began
        return {f"held_back/{name}": value for name, value in score.items()}

    def save(self, folder: Path) -> None:
        state = {"format": FORMAT, "at": asdict(self.at), "schedule": self._schedule and asdict(self._schedule)}
        (folder / _STATE).write_text(json.dumps(state))
        self.crew.student.save(folder)

    def restore(self, folder: Path) -> None:
        state = json.loads((folder / _STATE).read_text())
        if state["format"] > FORMAT:
            raise InputError(f"{folder} was written by a newer Playfield. Upgrade to resume it.")
        self.at = Position(**state["at"])
        if state["schedule"]:
            self._schedule = Schedule(**state["schedule"])
            self._prepare_crew()
        self.crew.tell_all("restore", str(folder))


def planned_stages(settings: CourseSettings, grpo: GrpoSettings | None) -> list[str]:
    return [name for name, stage in (("sft", settings.sft), ("grpo", grpo)) if stage and stage.updates != 0]
