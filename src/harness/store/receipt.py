"""`.complete`: the hashes of a score's files and of the run's settings, signed with the key."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from harness.splits.key import Key
from harness.store import summary
from harness.store.files import Damaged, hash_file, read_json, write_json

FORMAT = 1
RECEIPT = ".complete"
CONTROLLER, EPISODES, SUMMARY, VIDEOS = "controller", "episodes.jsonl", "summary.json", "videos"
SCORES = ("final", "submissions/*", "selection/*", "checkpoints/*")
"""Where a task's scores are."""


def is_on_the_finals_list(name: str) -> bool:
    return name == "final" or name.startswith("checkpoints/")


def hash_settings(config: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(config, sort_keys=True).encode()).hexdigest()


def signature(key: Key, name: str, files: dict[str, str], config_sha256: str) -> str:
    """`name` is the score's path in its run, so that one score can't stand in for another."""
    return key.derive("receipt", name, json.dumps(files, sort_keys=True), config_sha256).hex()


def list_files(folder: Path) -> list[str]:
    """Every entry below a folder but the folders, less what running the controller by hand leaves."""
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        found += [os.path.relpath(os.path.join(parent, name), folder) for name in (*files, *links)]
    return sorted(found)


def write_receipt(folder: Path, name: str, controller: dict[str, str], config: dict[str, Any], key: Key) -> None:
    """`controller` has the hashes that its files had when they were frozen."""
    files = {f"{CONTROLLER}/{path}": sha256 for path, sha256 in controller.items()}
    files |= {path: hash_file(folder / path) for path in list_files(folder) if path not in files}
    settings = hash_settings(config)
    receipt = {"files": files, "config_sha256": settings, "signature": signature(key, name, files, settings)}
    write_json(folder / RECEIPT, {"format": FORMAT, **receipt})


def read_summary(folder: Path) -> dict[str, Any]:
    """A score's summary, if it is the one that its receipt names."""
    try:
        figures, files = read_json(folder / SUMMARY, summary.FORMAT), read_json(folder / RECEIPT, FORMAT).get("files")
        if not isinstance(files, dict) or files.get(SUMMARY) != hash_file(folder / SUMMARY):
            raise Damaged(f"{SUMMARY} is not the one that {RECEIPT} names")
    except Damaged as error:
        raise Damaged(f"{folder} is damaged: {error}. Put it back, or start a new run.") from error
    return figures
