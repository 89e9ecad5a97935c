"""Finds the runs below a folder, and reads again only those that have changed."""

import os
from collections.abc import Iterator
from pathlib import Path

from harness.errors import InputError, Unreadable
from harness.results.folder import Folder, is_plain_name, split
from harness.results.masking import Mask
from harness.results.plain import whole
from harness.results.rules import Rules
from harness.results.run import Shared, StoredRun
from harness.store.run_folder import RUN_FILE

_DEEPEST = 16
_PASSED_OVER = ("__pycache__", "node_modules")
_BESIDE_A_WORKSPACE = ("events.jsonl", "prompt.md", "final/controller")


class Results:
    """A folder with runs anywhere below it, or one run. Keep it: it is the index.

    `data` and `trust` are those of `playfield verify`, and matter only to replays.
    """

    def __init__(self, folder: str | os.PathLike[str], data: Path | None = None, trust: bool = False) -> None:
        self.folder = Path(os.path.realpath(os.path.expanduser(folder)))  # The user named it, so this link is followed.
        if not self.folder.is_dir():
            cause = "is not a folder" if self.folder.exists() else "does not exist"
            raise InputError(f"{folder} {cause}. Give a folder that holds runs, such as `experiments`.")
        self._top, self._shared = Folder(self.folder, Mask()), Shared(Rules(data, trust))
        self._known: dict[str, StoredRun] = {}

    def runs(self, under: str = "") -> list[StoredRun]:
        """Newest first. `under` is a path in the folder."""
        parts = split(under)
        found = list(self._walk(self._top, parts))
        if not parts:
            self._known = {run.id: run for run in found}
        found = [run for run in found if not under or f"{run.id}/".startswith(f"{under}/")]
        return sorted(found, key=lambda run: (run.started or "", len(run.id), run.id), reverse=True)

    def run(self, run_id: str) -> StoredRun:
        for run in self._walk(self._top, split(run_id)):
            if run.id == run_id:
                return run
        raise Unreadable(f"there is no run {run_id!r} in this folder")

    def _walk(self, folder: Folder, towards: tuple[str, ...]) -> Iterator[StoredRun]:
        """A run's own folders are never searched: an agent could have put a run of its making there."""
        has_record = folder.stamp(RUN_FILE) is not None
        if has_record:
            yield (run := self._read(folder))
            if run.record or run.state == "newer_format":
                return
        names = folder.names()
        if len(folder.parts) >= _DEEPEST or "pyvenv.cfg" in names or _is_task(folder):
            return
        wanted = towards[len(folder.parts) :][:1] or names
        inner = [folder / name for name in wanted if names.get(name) and _is_searched(name)]
        maybe_tasks = inner if folder.parts else (folder / name for name in filter(_is_searched, names) if names[name])
        if not has_record and any(map(_is_task, maybe_tasks)):
            yield self._read(folder)  # It has lost its run.json.
        for child in inner:
            yield from self._walk(child, towards)

    def _read(self, folder: Folder) -> StoredRun:
        run_id = "/".join(folder.parts) or whole(self.folder.name)
        run = self._known.get(run_id)
        if run is None or run._folder != folder or not run.is_current():
            run = self._known[run_id] = StoredRun(run_id, folder, self._shared)
        return run


def _is_searched(name: str) -> bool:
    return is_plain_name(name) and not name.startswith(".") and name not in _PASSED_OVER


def _is_task(folder: Folder) -> bool:
    return folder.stamp("workspace") is not None and any(map(folder.stamp, _BESIDE_A_WORKSPACE))
