"""Trains the starting model as settings.yaml says, and publishes each checkpoint that is the best so far."""

import json
import os
import shutil
import time
from pathlib import Path
from typing import Any

import torch
import yaml
from framework import lessons
from trainer.course import Course
from trainer.settings import CourseSettings, GrpoSettings, Origin

SECONDS = float(os.environ["PLAYFIELD_SECONDS"])
SECONDS_BETWEEN_SAVES, SECONDS_BETWEEN_LINES = max(60, SECONDS / 50), max(10, SECONDS / 500)


class Host:
    folder = Path("out").absolute()

    def __init__(self) -> None:
        self._end = float(os.environ["RECIPE_BEGAN"]) + min(SECONDS, lessons.seconds_left() or SECONDS)
        self.kept_for_publishing = 3 + SECONDS / 200

    def seconds_to_train(self) -> float:
        return self._end - time.time() - self.kept_for_publishing

    def note(self, text: str) -> None:
        print(text, flush=True)

    def record(self, kind: str, /, **fields: Any) -> None:
        with (self.folder / "events.jsonl").open("a") as log:
            print(json.dumps({"type": kind, **fields}), file=log)


def make_course(host: Host) -> Course:
    values = yaml.safe_load(Path(__file__).with_name("settings.yaml").read_text())
    grpo, seed, gpus = values.pop("grpo"), values.pop("seed"), torch.cuda.device_count()
    origin = Origin(model=os.environ["PLAYFIELD_MODEL"], seed=seed, gpu=bool(gpus), processes=gpus or 1)
    return Course(origin, CourseSettings(**values), grpo and GrpoSettings(**grpo), lessons, host)


def save(course: Course, folder: Path) -> None:
    draft = folder.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    course.save(draft)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)


def main() -> None:
    host = Host()
    if os.environ.get("PLAYFIELD_RESUMED") != "1":
        shutil.rmtree(host.folder, ignore_errors=True)
    host.folder.mkdir(exist_ok=True)
    course, state = make_course(host), host.folder / "state"
    if state.exists():
        course.restore(state)
    published, saved, printed = None, time.time(), time.time()
    while True:
        if course.best.record and course.best.record != published:
            published = course.best.record
            print(f"{course.best.model}:", lessons.publish(course.best.model, published["update"]), flush=True)
        if not course.updates_left():
            return
        values = course.update()
        if time.time() - printed >= SECONDS_BETWEEN_LINES:
            printed = time.time()
            host.note(f"update {course.at.updates:,}: " + ", ".join(f"{k} {v:.3g}" for k, v in values.items()))
        if time.time() - saved >= SECONDS_BETWEEN_SAVES:
            save(course, state)
            saved = time.time()


if __name__ == "__main__":
    main()
