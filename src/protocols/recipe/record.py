"""`protocol/record.json`: ties the starting model, the recipe, the replay and its checkpoints together."""

import json
import threading
from pathlib import Path
from typing import Any

from harness import InputError, StateFile

FORMAT = 1
FILE = "record.json"


def parse(content: bytes) -> dict[str, Any]:
    """For a reader of the stored run."""
    values: dict[str, Any] = json.loads(content)
    if values["format"] > FORMAT:
        raise InputError(
            f"protocol/{FILE} is of format {values['format']}, from a newer Playfield. Upgrade to read it."
        )
    return values


class Record:
    def __init__(self, folder: Path) -> None:
        self._file, self._lock = StateFile(folder / FILE, FORMAT), threading.Lock()
        empty: dict[str, Any] = {"model": None, "recipe": None, "replay": None, "checkpoints": []}
        self._values = empty | self._file.read()

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def update(self, **values: Any) -> None:
        with self._lock:
            self._file.write(self._values | values)
            self._values = self._values | values
