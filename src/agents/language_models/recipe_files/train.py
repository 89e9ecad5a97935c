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
from trainer.best import flush
from trainer.course import Course
from trainer.settings import CourseSettings, GrpoSettings, Origin

SECONDS = float(os.environ["PLAYFIELD_SECONDS"])
SECONDS_BETWEEN_SAVES, SECONDS_BETWEEN_LINES = max(60, SECONDS / 20), max(10, SECONDS / 500)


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


def states(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted((path for path in folder.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))


def save(course: Course, folder: Path) -> None:
    """A state appears whole, and the one before it goes only then."""
    draft, older = folder / "draft", states(folder)
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    course.save(draft)
    flush(draft)
    draft.rename(folder / str(int(older[-1].name) + 1 if older else 0))
    for state in older:
        shutil.rmtree(state)


def main() -> None:
    host = Host()
    if os.environ.get("PLAYFIELD_RESUMED") != "1":
        shutil.rmtree(host.folder, ignore_errors=True)
    host.folder.mkdir(exist_ok=True)
    course, published = make_course(host), None
    for state in states(host.folder / "states")[-1:]:
        course.restore(state)
    next_save, next_line = time.time() + SECONDS_BETWEEN_SAVES, time.time() + SECONDS_BETWEEN_LINES
    while True:
        if course.best.record and course.best.record != published:
            published, began = course.best.record, time.time()
            print(f"{course.best.model}:", lessons.publish(course.best.model, published["update"]), flush=True)
            host.kept_for_publishing = max(host.kept_for_publishing, 2 * (time.time() - began))
        if not course.updates_left():
            return
        if (began := time.time()) >= next_save and host.seconds_to_train() > SECONDS_BETWEEN_SAVES:
            save(course, host.folder / "states")
            next_save = time.time() + max(SECONDS_BETWEEN_SAVES, 20 * (time.time() - began))
        values = course.update()
        if time.time() >= next_line:
            next_line = time.time() + SECONDS_BETWEEN_LINES
            host.note(f"update {course.at.updates:,}: " + ", ".join(f"{k} {v:.3g}" for k, v in values.items()))


if __name__ == "__main__":
    main()
