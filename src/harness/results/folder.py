"""A folder below a root that the user named. No path and no link leads out of it, and only regular files open."""

from __future__ import annotations

import errno
import os
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import Unreadable
from harness.results.masking import Mask, MaskedFile
from harness.results.plain import decode_versioned, whole

_MOST_ENTRIES = 20_000
_DEEPEST = 24
_LARGEST_DOCUMENT = 16 << 20
_KINDS = {stat.S_IFLNK: "a link", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket", stat.S_IFDIR: "a folder"}


def is_plain_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name and whole(name) == name


def split(path: str) -> tuple[str, ...]:
    parts = tuple(path.split("/")) if path else ()
    if not all(map(is_plain_name, parts)):
        raise Unreadable(f"{path[:200]!r} is not a path inside the folder")
    return parts


@dataclass(frozen=True)
class Folder:
    root: Path
    mask: Mask
    parts: tuple[str, ...] = ()

    def __truediv__(self, path: str) -> Folder:
        return Folder(self.root, self.mask, (*self.parts, *split(path)))

    @property
    def path(self) -> Path:
        return self.root.joinpath(*self.parts)

    def stamp(self, path: str) -> tuple[int, ...] | None:
        """Changes whenever the file does. It says when to read again, and vouches for nothing."""
        try:
            status = os.lstat("/".join((str(self.root), *self.parts, path)))
        except (OSError, ValueError):
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def open(self, path: str) -> MaskedFile:
        *folders, name = split(path) or (".",)
        try:
            with self._entered(*folders) as parent:
                # Looked at first, because opening a device can itself do something.
                self._check(path, os.stat(name, dir_fd=parent, follow_symlinks=False))
                file = MaskedFile(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), self.mask)
        except OSError as error:
            raise Unreadable(_explained(path, error)) from None
        try:
            self._check(path, file.status)
        except Unreadable:
            file.close()
            raise
        return file

    def document(self, path: str, newest_format: int, *, masked: bool = True) -> dict[str, Any]:
        with self.open(path) as file:
            if file.size > _LARGEST_DOCUMENT:
                raise Unreadable(f"{path} is larger than {_LARGEST_DOCUMENT >> 20} MB")
            return decode_versioned((file.at if masked else file.unmasked)(0, file.size), path, newest_format)

    def names(self) -> dict[str, bool]:
        """What it holds, and for each name whether that is a real folder."""
        try:
            with self._entered() as descriptor, os.scandir(descriptor) as listing:
                return {item.name: item.is_dir(follow_symlinks=False) for item in listing}
        except OSError:
            return {}

    def files(self, below: str = "") -> dict[str, Any]:
        """Everything but folders; the shallowest if there are too many. Byte code and environments are passed over."""
        found: list[dict[str, Any]] = []
        pending, seen = deque([split(below)]), 0
        while pending and seen <= _MOST_ENTRIES:
            parts = pending.popleft()
            with suppress(OSError), self._entered(*parts) as descriptor, os.scandir(descriptor) as listing:
                for item in listing:
                    if (seen := seen + 1) > _MOST_ENTRIES:
                        break
                    if item.name != "__pycache__":
                        with suppress(OSError):
                            if entry := self._entry(parts, item, descriptor):
                                found.append(entry)
                            else:
                                pending.append((*parts, item.name))
        return {"files": sorted(found, key=lambda entry: entry["path"]), "cut_short": seen > _MOST_ENTRIES}

    def _entry(self, parts: tuple[str, ...], item: os.DirEntry[str], parent: int) -> dict[str, Any] | None:
        """None for a folder to go into."""
        status = item.stat(follow_symlinks=False)
        refused = self._objection(status) if is_plain_name(item.name) else "not named in UTF-8"
        if refused == _KINDS[stat.S_IFDIR]:
            if len(parts) >= _DEEPEST:
                refused = f"more than {_DEEPEST} folders deep"
            elif os.access(f"{item.name}/pyvenv.cfg", os.F_OK, dir_fd=parent, follow_symlinks=False):
                refused = "a Python environment"
            else:
                return None
        path = self.mask.apply(whole("/".join((*parts, item.name))).encode()).decode(errors="replace")
        return {"path": path, "size": 0 if refused else status.st_size, "refused": refused}

    def _objection(self, status: os.stat_result) -> str | None:
        if not stat.S_ISREG(status.st_mode):
            return _KINDS.get(stat.S_IFMT(status.st_mode), "a device")
        return "the key" if self.mask.is_key_file(status) else None

    def _check(self, path: str, status: os.stat_result) -> None:
        if objection := self._objection(status):
            raise Unreadable(f"{path or 'it'} is {objection}, and is not opened")

    @contextmanager
    def _entered(self, *parts: str) -> Iterator[int]:
        descriptor = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in (*self.parts, *parts):
                inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
                descriptor, outer = inner, descriptor
                os.close(outer)
            yield descriptor
        finally:
            os.close(descriptor)


def _explained(path: str, error: OSError) -> str:
    if error.errno == errno.ENOENT:
        return f"{path} is missing"
    if error.errno in (errno.ELOOP, errno.ENOTDIR):
        return f"{path} lies behind a link or a file, and is not opened"
    return f"{path[:200]} cannot be read: {error.strerror}"
