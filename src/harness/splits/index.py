"""Reads level files once, and keeps their starts, identities and families in the user's cache."""

import hashlib
import os
import shutil
import tempfile
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from harness.errors import InputError
from harness.paths import cache_folder
from harness.problem import Json, Problem
from harness.splits.sources import digest
from harness.terminal import progress

_FORMAT = 1
_SMALLEST_CACHED_BYTES = 256 << 10


@dataclass(frozen=True)
class Index:
    """The distinct starts of some files, in the order of their identities."""

    table: NDArray[np.uint64]
    """Four rows: identity, family, and where each start's entry begins and ends in `entries`."""
    entries: NDArray[np.uint8]
    """JSON pairs of a start and its origin, in the order of the files."""

    def __len__(self) -> int:
        return int(self.table.shape[1])

    @property
    def identities(self) -> NDArray[np.uint64]:
        return np.asarray(self.table[0])

    @property
    def families(self) -> NDArray[np.uint64]:
        return np.asarray(self.table[1])

    def in_file_order(self) -> NDArray[np.intp]:
        return np.argsort(self.table[2])

    def entry(self, row: int) -> tuple[Json, str]:
        start, origin = msgspec.json.decode(self.entries[self.table[2, row] : self.table[3, row]].tobytes())
        return start, origin


def open_index(problem: Problem[Any], files: Sequence[Path]) -> Index:
    try:
        stamps = [(str(path.resolve()), path.stat()) for path in files]
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}. Check problem.data.") from error
    if sum(status.st_size for _, status in stamps) < _SMALLEST_CACHED_BYTES:
        return _build(problem, files)
    which = _hash(problem.settings.name, [name for name, _ in stamps])
    state = _hash(_FORMAT, problem.starts_version, [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for _, s in stamps])
    folder = cache_folder() / "index" / f"{which}-{state}"
    with suppress(OSError, ValueError, EOFError):
        return Index(*(np.asarray(np.load(folder / f"{part}.npy", mmap_mode="r")) for part in ("table", "entries")))
    index = _build(problem, files)
    with suppress(OSError):  # A cache that can't be written only costs time.
        for outdated in folder.parent.glob(f"{which}-*"):
            shutil.rmtree(outdated)
        _store(index, folder)
    return index


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _build(problem: Problem[Any], files: Sequence[Path]) -> Index:
    def entries() -> Iterator[tuple[Json, str]]:
        with progress(f"Indexing {files[0].parent} (files)", len(files)) as advance:
            for path in files:
                for start, name in problem.read_starts(path):
                    yield start, f"{path.name}: {name}"
                    advance(0)
                advance(1)

    return index_of(problem, entries())


def index_of(problem: Problem[Any], starts: Iterable[tuple[Json, str | None]]) -> Index:
    rows, entries = array("Q"), bytearray()
    for start, origin in starts:
        begin = len(entries)
        entries += msgspec.json.encode((start, origin))
        rows.extend((digest(problem.identity(start)), digest(problem.family(start)), begin, len(entries)))
    table = np.frombuffer(rows, np.uint64).reshape(-1, 4)
    _, first_rows = np.unique(table[:, 0], return_index=True)
    return Index(np.ascontiguousarray(table[first_rows].T), np.frombuffer(entries, np.uint8))


def _store(index: Index, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".writing-") as staging:
        draft = Path(staging, "index")
        draft.mkdir()
        for part, values in (("table", index.table), ("entries", index.entries)):
            with open(draft / f"{part}.npy", "wb") as file:
                np.save(file, values)
                file.flush()
                os.fsync(file.fileno())
        os.rename(draft, folder)
