"""The model that did best in validation, which later training can replace only with one that does no worse."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .base import InputError

FORMAT = 1
_RECORD = "validation.json"


class Best:
    """Each is a numbered folder, which appears whole. The older one goes only after that."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        found = sorted((path for path in folder.iterdir() if path.name.isdecimal()), key=lambda path: int(path.name))
        self.record: dict[str, Any] | None = json.loads((found[-1] / _RECORD).read_text()) if found else None
        if self.record and self.record["format"] > FORMAT:
            raise InputError(f"{found[-1]} was written by a newer Playfield. Upgrade to resume it.")
        self._tidy()

    @property
    def model(self) -> Path | None:
        return self._folder / str(self.record["number"]) / "model" if self.record else None

    def offer(self, facts: dict[str, Any], export: Callable[[Path], None]) -> bool:
        """`facts` has `solve_rate` and `return`. Whether it was taken."""
        if self.record and _merit(facts) < _merit(self.record):
            return False
        record = {"format": FORMAT, "number": self.record["number"] + 1 if self.record else 0, **facts}
        draft = self._folder / ".draft"
        export(draft / "model")
        (draft / _RECORD).write_text(json.dumps(record))
        flush(draft)
        draft.rename(self._folder / str(record["number"]))
        self.record = record
        self._tidy()
        return True

    def _tidy(self) -> None:
        for path in self._folder.iterdir():
            if not self.record or path.name != str(self.record["number"]):
                shutil.rmtree(path)


def flush(folder: Path) -> None:
    """A rename must not reach the disk before the files do."""
    for path in [*folder.rglob("*"), folder]:
        os.fsync(descriptor := os.open(path, os.O_RDONLY))
        os.close(descriptor)


def _merit(facts: dict[str, Any]) -> tuple[float, float]:
    return facts["solve_rate"], facts["return"]
