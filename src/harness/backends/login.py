"""A subscription's login, which a program holds itself inside the sandbox."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.paths import scratch_folder
from harness.store.files import write_whole
from harness.store.untrusted import UntrustedFolder

_COPY = "login"
_LARGEST = 1 << 20


class LoginFile(ABC):
    """A file that the program reads and refreshes. It gets a copy: `$PLAYFIELD_LOGIN/login`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def secrets(self, content: bytes) -> Iterable[str]: ...

    @abstractmethod
    def refreshed(self, own: bytes, copy: bytes) -> bytes:
        """The user's file, with whatever can be taken over from the copy, which the agent may have altered."""


@dataclass(frozen=True)
class Login:
    hosts: Sequence[str]
    secrets: Sequence[str] = ()
    """What must never reach the run folder."""
    file: LoginFile | None = None


class LentLogin:
    def __init__(self, file: LoginFile, folder: Path) -> None:
        self._file, self.folder, self._lock = file, folder, threading.Lock()
        self._seen = file.path.read_bytes()
        self._first_secrets = [*file.secrets(self._seen)]
        folder.mkdir()
        (folder / _COPY).write_bytes(self._seen)

    def secrets(self) -> Iterable[str]:
        """As they are now. A refresh voids the old ones, so it is also taken to the user's file at once."""
        path = self._file.path
        with self._lock, suppress(OSError), UntrustedFolder(self.folder).open(_COPY) as source:
            if (copy := source.read(_LARGEST)) != self._seen:
                self._seen, own, status = copy, path.read_bytes(), path.stat()
                if (new := self._file.refreshed(own, copy)) != own:
                    write_whole(path, new, mode=0o600)
                    os.chown(path, status.st_uid, status.st_gid)
        return [*self._first_secrets, *self._file.secrets(self._seen)]


@contextmanager
def lend(file: LoginFile) -> Iterator[LentLogin]:
    """To one task at a time: two programs that refresh one login would each spoil the other's."""
    import fcntl  # Windows has none, and reads runs all the same.

    with ExitStack() as cleanup:
        holder = os.open(file.path.parent, os.O_RDONLY)
        cleanup.callback(os.close, holder)
        try:
            fcntl.flock(holder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"another task is using the login {file.path}. Run one at a time.") from error
        except OSError:
            pass  # Some file systems lock no folders.
        lent = LentLogin(file, cleanup.enter_context(scratch_folder()) / "lent")
        cleanup.callback(lent.secrets)
        yield lent
