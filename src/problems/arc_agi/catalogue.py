"""Finds the games in a folder and reads them. Nothing here runs a game's code."""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from harness import InputError, read_text

EMBEDDED = Path(__file__).with_name("games")
METADATA = "metadata.json"
GAME_ID = r"^[A-Za-z0-9_]{1,64}(-[A-Za-z0-9_][A-Za-z0-9_.-]{0,63})?$"
_LARGEST_METADATA_MB, _LARGEST_SOURCE_MB = 1, 32


class Metadata(BaseModel):
    """What Playfield uses of a `metadata.json`. Other keys are ignored, the `local_dir` of a download among them."""

    game_id: str = Field(pattern=GAME_ID)
    class_name: str | None = Field(None, pattern=r"^([A-Za-z_][A-Za-z0-9_]{0,63})?$")
    baseline_actions: list[Annotated[int, Field(gt=0, lt=1 << 31)]] | None = None
    baselines_are_shortest: bool = False
    """Playfield's own key: the baselines are the fewest actions that win, and not people's counts."""
    date_downloaded: datetime | None = None

    @property
    def short_id(self) -> str:
        return self.game_id.partition("-")[0]

    @property
    def game_class(self) -> str:
        return self.class_name or self.short_id[0].upper() + self.short_id[1:4]


@dataclass(frozen=True)
class GameFile:
    """A game as it was read, once: what is hashed is what is played."""

    path: Path
    metadata: Metadata
    source: str

    @property
    def baselines(self) -> list[int]:
        return self.metadata.baseline_actions or []

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()


def parse_metadata(text: str | bytes, origin: str) -> Metadata:
    try:
        return Metadata.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise InputError(f"{origin} is not a game's metadata ({cause}).") from error


def _read_metadata(folder: Path) -> Metadata:
    text = read_text(folder / METADATA, _LARGEST_METADATA_MB)
    try:
        return parse_metadata(text, str(folder / METADATA))
    except InputError as error:
        raise InputError(f"{error} Mend it, or move it out of the games folder.") from error


def list_games(root: Path) -> dict[str, Path]:
    """The folder of each game by short id: `root`, `root/<id>` or `root/<id>/<version>`."""
    versions: dict[str, list[tuple[datetime | None, Path]]] = {}
    for path in sorted(path for depth in range(3) for path in root.glob("*/" * depth + METADATA)):
        if not any(part.startswith(".") for part in path.relative_to(root).parts):
            metadata = _read_metadata(path.parent)
            versions.setdefault(metadata.short_id, []).append((metadata.date_downloaded, path.parent))
    return {short_id: _newest(short_id, versions[short_id]) for short_id in sorted(versions)}


def _newest(short_id: str, versions: list[tuple[datetime | None, Path]]) -> Path:
    if len(versions) == 1:
        return versions[0][1]
    dated = {date.replace(tzinfo=date.tzinfo or UTC): folder for date, folder in versions if date}
    if len(dated) < len(versions):
        folders = " and ".join(str(folder) for _, folder in versions)
        raise InputError(f"{folders} hold the game {short_id}, and date_downloaded does not order them. Keep one.")
    return dated[max(dated)]


def read_game(folder: Path) -> GameFile:
    metadata = _read_metadata(folder)
    name = metadata.game_class
    candidates = [folder / f"{name.lower()}.py", folder / f"{name}.py"]
    path = next((path for path in candidates if path.exists()), None)
    if path is None:
        raise InputError(f"the game {metadata.game_id} has no source file. Put it at {candidates[0]}.")
    source = read_text(path, _LARGEST_SOURCE_MB)
    if not re.search(rf"\b{name}\b", source):
        raise InputError(f"{path} has no class {name}. Give the game's class as class_name in {METADATA}.")
    return GameFile(path, metadata, source)
