"""What a plugin keeps for `playfield resume`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.store.files import Damaged, read_json, write_whole


@dataclass(frozen=True)
class StateFile:
    """A JSON object with a format version, which a kill leaves either as it was or wholly written."""

    path: Path
    format: int = 1
    """The one that is written, and the newest that is read."""

    def read(self) -> dict[str, Any]:
        """Empty if nothing was written yet. A damaged file, or one of a newer format, is refused in one line."""
        try:
            return read_json(self.path, self.format) if self.path.exists() else {}
        except Damaged as error:
            raise Damaged(f"{self.path.parent} is damaged: {error}. Put it back, or start a new run.") from error

    def write(self, values: dict[str, Any]) -> None:
        """`format` comes first, and is always this one."""
        document = {"format": self.format, **values} | {"format": self.format}
        write_whole(self.path, json.dumps(document).encode() + b"\n")
