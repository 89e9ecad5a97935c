"""`protocol/record.json`: ties the starting model, the recipe, the replay and its checkpoints together."""

import hashlib
import json
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import InputError

FORMAT = 1
FILE = "record.json"


def hash_of(hashes: Mapping[str, str]) -> str:
    """One hash for some files: that of their `sha256sum` lines, sorted by path."""
    return hashlib.sha256("".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes)).encode()).hexdigest()


def parse(content: bytes) -> dict[str, Any]:
    values: dict[str, Any] = json.loads(content)
    if values["format"] > FORMAT:
        raise InputError(
            f"protocol/{FILE} is of format {values['format']}, from a newer Playfield. Upgrade to read it."
        )
    return values


class Record:
    def __init__(self, folder: Path) -> None:
        self._path, self._lock = folder / FILE, threading.Lock()
        empty: dict[str, Any] = {"format": FORMAT, "model": None, "recipe": None, "replay": None, "checkpoints": []}
        self._values = parse(self._path.read_bytes()) if self._path.exists() else empty

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def update(self, **values: Any) -> None:
        with self._lock:
            draft = self._path.with_name(f".{FILE}")
            with draft.open("w") as file:
                json.dump(self._values | values, file, indent=2)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(self._path)
            self._values = self._values | values
