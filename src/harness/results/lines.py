"""Finds the lines of a log from any offset, in either direction, in memory that no file can make grow."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, TypeVar

from harness.results.masking import MaskedFile

LONGEST_SEARCH = 64 << 20
"""No line end is looked for further than this. A longer stretch is given as if it were a line."""

_BLOCK, _SMALL_BLOCK = 1 << 17, 1 << 13
_EDGE = 4096

T = TypeVar("T")


def forward(file: MaskedFile, start: int) -> Iterator[tuple[int, int]]:
    """The start and the end of each line. A last line that is still being written is held back."""
    for offset in range(start, file.size, _BLOCK):
        block, at = file.unmasked(offset, min(_BLOCK, file.size - offset)), 0
        while at := block.find(b"\n", at) + 1:
            yield start, offset + at
            start = offset + at
        if offset + len(block) - start >= LONGEST_SEARCH:
            yield start, offset + len(block)
            start = offset + len(block)


def line_at(file: MaskedFile, start: int) -> tuple[int, int]:
    """An empty span if there is no whole line."""
    end = file.unmasked(start, max(0, min(_SMALL_BLOCK, file.size - start))).find(b"\n") + 1
    return (start, start + end) if end else next(forward(file, start), (start, start))


def backward(file: MaskedFile, before: int) -> Iterator[tuple[int, int]]:
    """The lines that end at or before an offset, last first."""
    end, searched_from = None, before
    for top in range(before, 0, -_BLOCK):
        offset = max(0, top - _BLOCK)
        block = file.unmasked(offset, top - offset)
        at = len(block)
        while (at := block.rfind(b"\n", 0, at)) >= 0:
            if end is not None:
                yield offset + at + 1, end
            end = searched_from = offset + at + 1
        if offset and searched_from - offset >= LONGEST_SEARCH:
            yield offset, searched_from
            end = searched_from = offset
    if end is not None:
        yield 0, end


class LineIndex(ABC, Generic[T]):
    """What is known of a growing log. Each line is looked at once, unless the file is replaced."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._status: os.stat_result | None = None
        self._end, self._edges, self._known = 0, b"", self.empty()

    @abstractmethod
    def empty(self) -> T: ...

    @abstractmethod
    def add(self, known: T, file: MaskedFile, start: int, end: int) -> None: ...

    def skim(self, known: T, file: MaskedFile, start: int) -> int:
        """Add as many lines as can be added more quickly than one by one. Return where they end."""
        return start

    def read(self, file: MaskedFile) -> T:
        with self._lock:
            if not self._continues(file):
                self._end, self._known = 0, self.empty()
            while True:
                self._end = self.skim(self._known, file, self._end)
                start, end = line_at(file, self._end)
                # No log has a line that long, and a sparse file may go on for terabytes.
                if not 0 < end - start < LONGEST_SEARCH:
                    break
                self.add(self._known, file, start, end)
                self._end = end
            self._status, self._edges = file.status, self._edges_of(file)
            return self._known

    def _continues(self, file: MaskedFile) -> bool:
        if self._status is None or not os.path.samestat(self._status, file.status):
            return False
        is_rewritten = file.size == self._status.st_size and file.status.st_mtime_ns != self._status.st_mtime_ns
        return not is_rewritten and self._edges_of(file) == self._edges

    def _edges_of(self, file: MaskedFile) -> bytes:
        """The first and the last bytes of what was indexed."""
        length = min(_EDGE, self._end)
        return file.unmasked(0, length) + file.unmasked(self._end - length, length)
