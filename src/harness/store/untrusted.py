"""Reads a folder that an agent controls, and may be changing, without ever following a link."""

import os
import stat
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

MOST_ENTRIES = 50_000
_DEEPEST = 24
_LONGEST_PATH = 1024
_KINDS = {stat.S_IFLNK: "a link", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}


@dataclass(frozen=True)
class Entry:
    size: int
    objection: str | None
    """Why it can't be copied, if it can't."""


class UntrustedFolder:
    def __init__(self, root: Path, excluded: Collection[Path] = ()) -> None:
        self._root = root.resolve()
        self._excluded = {str(path.resolve()) for path in excluded}
        self.is_cut_short = False

    def entries(self, below: str = "") -> dict[str, Entry]:
        """Everything but folders, by relative path; the shallowest ones if there are too many.

        Byte code and Python environments are passed over.
        """
        if ".." in below.split("/") or below.startswith("/") or "\0" in below:
            return {}
        found: dict[str, Entry] = {}
        pending, seen = deque([below]), 0
        while pending:
            folder = pending.popleft()
            with suppress(OSError), self._folder(folder) as descriptor, os.scandir(descriptor) as listing:
                if folder and os.access("pyvenv.cfg", os.F_OK, dir_fd=descriptor, follow_symlinks=False):
                    continue
                for item in listing:
                    if (seen := seen + 1) > MOST_ENTRIES:
                        self.is_cut_short = True
                        return found
                    path = os.path.join(folder, item.name)
                    if os.path.join(self._root, path) in self._excluded or item.name == "__pycache__":
                        continue
                    with suppress(OSError):
                        status = item.stat(follow_symlinks=False)
                        if not stat.S_ISDIR(status.st_mode):
                            found[path] = Entry(status.st_size, _objection(path, status.st_mode))
                        elif path.count("/") >= _DEEPEST:
                            found[path] = Entry(0, f"more than {_DEEPEST} folders deep")
                        elif item.name.startswith("."):
                            found[path] = Entry(0, "a hidden folder")
                        else:
                            pending.append(path)
        return found

    def open(self, path: str) -> BinaryIO:
        """Open a regular file. Whatever has taken its place since it was listed raises `OSError`."""
        folder, name = os.path.split(path)
        with self._folder(folder) as parent:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(0, "not a regular file")
        return os.fdopen(descriptor, "rb")

    @contextmanager
    def _folder(self, path: str) -> Iterator[int]:
        with ExitStack() as opened:
            descriptor = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
            opened.callback(os.close, descriptor)
            for name in filter(None, path.split("/")):
                descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
                opened.callback(os.close, descriptor)
            yield descriptor


def reopen(root: Path) -> None:
    """Undo a `chmod` by which an agent shut its own workspace, which would look like our fault."""
    root.chmod(stat.S_IMODE(root.stat().st_mode) | stat.S_IRWXU)


def _objection(path: str, mode: int) -> str | None:
    if not stat.S_ISREG(mode):
        return _KINDS.get(stat.S_IFMT(mode), "a device")
    if not path.isprintable() or len(path.encode()) > _LONGEST_PATH:
        return "named unprintably, or at too great a length"
    return None
