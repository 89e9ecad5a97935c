"""The public games, fetched by the routes that the `arc-agi` package uses."""

import json
import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from harness import DataSet, InputError, Json, read_text
from problems.arc_agi.catalogue import METADATA, list_games, parse_metadata, read_game

KEY_VARIABLE = "ARC_API_KEY"
_MANIFEST = "fetched.json"
_MOST_GAMES = 1000

Get = Callable[[str, Mapping[str, str]], bytes]


def _parse(text: str | bytes, origin: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not JSON.") from error


def _api_key(get: Get) -> str:
    key, origin = os.environ.get(KEY_VARIABLE, "").strip(), KEY_VARIABLE
    if not key:
        origin = "/api/games/anonkey"
        answer = _parse(get(origin, {}), origin)
        key = answer.get("api_key", "") if isinstance(answer, dict) else ""
    # An HTTP library would refuse anything else, and quote the key as it did so.
    if not isinstance(key, str) or not re.fullmatch(r"[!-~]+", key):
        raise InputError(f"{origin} holds no usable key.")
    return key


def _download(get: Get, root: Path) -> None:
    headers = {"X-Api-Key": _api_key(get), "Accept": "application/json"}
    listed = _parse(get("/api/games", headers), "/api/games")
    if not isinstance(listed, list) or not 0 < len(listed) <= _MOST_GAMES:
        raise InputError(f"/api/games is not a list of 1 to {_MOST_GAMES:,} games.")
    # Ids and class names become paths, so each is validated as metadata first.
    for short_id in sorted({parse_metadata(json.dumps(entry), "an entry of /api/games").short_id for entry in listed}):
        route = f"/api/games/{short_id}"
        metadata = parse_metadata(answer := get(route, headers), route)
        if metadata.short_id != short_id:
            raise InputError(f"{route} describes another game, {metadata.game_id}.")
        folder = root / short_id / metadata.game_id.partition("-")[2]
        folder.mkdir(parents=True)
        (folder / METADATA).write_bytes(answer)
        source = get(f"/api/games/{metadata.game_id}/source", headers)
        (folder / f"{metadata.game_class.lower()}.py").write_bytes(source)


def _contents(root: Path) -> dict[str, Json]:
    games = map(read_game, list_games(root).values())
    return {game.metadata.game_id: {"sha256": game.sha256, "baseline_actions": game.baselines} for game in games}


def _unpack(download: Path, target: Path) -> None:
    shutil.copytree(download, target, dirs_exist_ok=True)
    (target / _MANIFEST).write_text(json.dumps(_contents(target), indent=2))


def _check(root: Path) -> None:
    """No checksums are published and games get new versions, so the folder is held to what was fetched."""
    if _parse(read_text(root / _MANIFEST, 1), _MANIFEST) != _contents(root):
        raise InputError("the games are not those that were fetched.")


DATA_SET = DataSet(
    name="arc_agi",
    url="https://three.arcprize.org",
    credit="ARC-AGI-3 games and human baselines by the ARC Prize Foundation, under its terms",
    max_download_mb=200,
    unpack=_unpack,
    check=_check,
    download=_download,
)
