"""Checkpoints: folders that appear whole, by rename, and hold the hashes of their files."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness.errors import PlayfieldError
from harness.store.files import Damaged, hash_file, read_json, write_json

FORMAT = 1
_MANIFEST = "checkpoint.json"
_KEPT = 2


class Position(NamedTuple):
    updates: int = 0
    steps: int = 0
    actions: int = 0


def fresh_folder(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path


def flush_tree(folder: Path) -> None:
    """A rename must not reach the disk before the files do."""
    for path in [*folder.rglob("*"), folder]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _hashes(folder: Path) -> dict[str, str]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path != folder / _MANIFEST)
    return {str(path.relative_to(folder)): hash_file(path) for path in files}


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, position: Position, save: Callable[[Path], None]) -> None:
        draft = fresh_folder(self._folder / ".draft")
        save(draft)
        write_json(draft / _MANIFEST, {"format": FORMAT, **position._asdict(), "files": _hashes(draft)})
        flush_tree(draft)
        draft.rename(self._folder / str(position.updates))
        for old in self._newest_first()[_KEPT:]:
            self._remove(old)

    def restore(self, restore: Callable[[Path], None], note: Callable[[str], None]) -> Position:
        """Take up the newest sound checkpoint. With none at all, training is at its beginning."""
        found = self._newest_first()
        for index, folder in enumerate(found):
            try:
                manifest = read_json(folder / _MANIFEST, FORMAT)
                if manifest.get("files") != _hashes(folder) or not manifest.keys() >= set(Position._fields):
                    raise Damaged("its files are not those that were written")
            except Damaged as damage:
                note(f"checkpoint {folder.name} is damaged: {damage}")
                continue
            restore(folder)
            for damaged in found[:index]:
                self._remove(damaged)
            return Position(*(manifest[name] for name in Position._fields))
        if found:
            raise PlayfieldError(f"every checkpoint is damaged. Restore {self._folder}, or delete it to train anew.")
        return Position()

    def _newest_first(self) -> list[Path]:
        folders = (path for path in self._folder.glob("*") if path.name.isdecimal())
        return sorted(folders, key=lambda path: int(path.name), reverse=True)

    def _remove(self, folder: Path) -> None:
        shutil.rmtree(folder.rename(fresh_folder(self._folder / ".old")))
