"""Keeps a login out of a run folder, even when the agent that holds it prints or copies it."""

import os
import stat
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

_CHUNK = 1 << 20
_SHORTEST = 12  # Anything shorter would be found in innocent text.


class Concealer:
    def __init__(self) -> None:
        self._sources: list[Callable[[], Iterable[str]]] = []
        self._known: set[str] = set()

    def add(self, source: Callable[[], Iterable[str]]) -> None:
        """The source is asked anew each time, as a login refreshes itself."""
        self._sources.append(source)

    def in_text(self, text: str) -> str:
        return str(_concealed(text, self._secrets()))

    def in_data(self, value: Any) -> Any:
        return _concealed(value, self._secrets()) if self._sources else value

    def in_folder(self, root: Path) -> None:
        """Overwrite every copy in place. No link is followed."""
        if not (secrets := [secret.encode() for secret in self._secrets()]) or not root.exists():
            return
        _open_up(str(root.absolute()), None)
        for _, folders, names, folder in os.fwalk(root):
            for name in (*folders, *names):
                _open_up(name, folder)
            for name in names:
                with suppress(OSError):
                    _overwrite(name, folder, secrets)

    def _secrets(self) -> list[str]:
        for source in self._sources:
            self._known = self._known | {secret for secret in source() if len(secret) >= _SHORTEST}
        return sorted(self._known, key=len, reverse=True)


def _concealed(value: Any, secrets: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {_concealed(name, secrets): _concealed(part, secrets) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_concealed(part, secrets) for part in value]
    for secret in secrets if isinstance(value, str) else ():
        value = value.replace(secret, "[concealed]")
    return value


def _open_up(name: str, folder: int | None) -> None:
    """What the agent made unreadable would be passed over, and could still be read by whoever is given the run."""
    with suppress(OSError), ExitStack() as cleanup:
        cleanup.callback(os.close, handle := os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
        mode = os.fstat(handle).st_mode
        needed = {stat.S_IFDIR: stat.S_IRUSR | stat.S_IXUSR, stat.S_IFREG: stat.S_IRUSR}.get(stat.S_IFMT(mode), 0)
        if needed & ~mode:
            os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(mode) | needed)


def _overwrite(name: str, folder: int, secrets: Collection[bytes]) -> None:
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(name, os.O_RDONLY | flags, dir_fd=folder), "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            return
        overlap = max(map(len, secrets))
        for offset in range(0, status.st_size, _CHUNK):
            clean = chunk = os.pread(file.fileno(), _CHUNK + overlap, offset)
            for secret in secrets:
                clean = clean.replace(secret, b"x" * len(secret))
            if clean != chunk:
                os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
                with open(f"/proc/self/fd/{file.fileno()}", "r+b", buffering=0) as writable:
                    os.pwrite(writable.fileno(), clean, offset)
