"""The files of a run, or of one of its tasks."""

import io
from typing import Any, BinaryIO

from harness.results.folder import Folder


class StoredFiles:
    """Paths are relative, with `/`. A link, a FIFO, a device, `..` and the key all raise `Unreadable`."""

    _folder: Folder

    def files(self, folder: str = "") -> dict[str, Any]:
        """`files`, each with `path`, `size` and why it is `refused`; and whether the list was `cut_short`."""
        return self._folder.files(folder)

    def open(self, path: str) -> BinaryIO:
        return io.BufferedReader(self._folder.open(path))

    def read(self, path: str, limit: int = 1 << 20, offset: int = 0) -> bytes:
        """A negative offset counts from the end."""
        with self._folder.open(path) as file:
            return file.at(max(0, file.size + offset) if offset < 0 else offset, max(0, limit))

    def size(self, path: str) -> int:
        with self._folder.open(path) as file:
            return file.size
