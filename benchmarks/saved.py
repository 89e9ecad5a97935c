"""A folder of results: `sittings.json`, and for each benchmark a folder with its figures, its time and its log."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.common import Figure

FORMAT = 1


class Saved:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def sittings(self) -> list[dict[str, Any]]:
        """One for each `make bench` that measured into this folder: the machine, what was asked, and the time."""
        path = self.folder / "sittings.json"
        document = json.loads(path.read_text()) if path.exists() else {"format": FORMAT, "sittings": []}
        if document["format"] != FORMAT:
            raise ValueError(f"they have format {document['format']}, and this checkout reads {FORMAT}")
        return list(document["sittings"])

    def set_sittings(self, sittings: list[dict[str, Any]]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (new := self.folder / "sittings.new").write_text(json.dumps({"format": FORMAT, "sittings": sittings}, indent=2))
        new.replace(self.folder / "sittings.json")

    def figures(self, name: str) -> list[Figure]:
        path = self.folder / name / "figures.jsonl"
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [Figure(**json.loads(line)) for line in whole_lines]

    def add(self, name: str, figure: Figure) -> None:
        with (self.folder / name / "figures.jsonl").open("a") as file:
            file.write(json.dumps(asdict(figure)) + "\n")

    def seconds(self, name: str) -> float | None:
        path = self.folder / name / "seconds"
        return float(path.read_text()) if path.exists() else None

    def set_seconds(self, name: str, seconds: float) -> None:
        (self.folder / name / "seconds").write_text(str(seconds))

    def log(self, name: str) -> Path:
        return self.folder / name / "log"

    def work(self, name: str) -> Path:
        return self.folder / name / "work"
