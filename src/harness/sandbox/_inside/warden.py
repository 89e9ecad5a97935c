"""Under Landlock, the keeper's parent. It stays outside, and does what namespaces would have done.

It answers a job's trapped calls and looks after the temporary folders. When the harness or the keeper has gone, for
whatever reason, it ends all that is left. If it goes itself, the keeper does.
"""

import marshal
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from . import kernel, processes
from .proxy import Proxy

_SIZE, _FRESH_SIZE, _EMPTY, _LISTENER, _UNSUPPORTED = b"s", b"f", b"e", b"l", b"u"
_BYTES_PER_ENTRY = 1024
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36


class Ward:
    """The keeper's link to its warden. Making one forks: the parent becomes the warden, and the child is confined."""

    def __init__(self, ward: dict[str, Any], control: socket.socket, *temporary: str) -> None:
        self._ward, self._job_filter = ward, bytes.fromhex(ward["job_filter"])
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._pinned: int | None = None
        warden = os.getpid()
        # Landlock keeps jobs out of both. Under hidepid, the warden would not see a keeper that is not dumpable.
        kernel.libc().prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
        if keeper := os.fork():
            self._channel.close()
            _Warden(ward, keeper, temporary).serve(theirs, control)
        theirs.close()
        kernel.checked(kernel.libc().prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
        kernel.drop_privileges()
        processes.note_witness(warden)
        kernel.restrict(ward["ruleset"])
        for program in ward["filters"]:
            kernel.add_filter(ward["calls"]["seccomp"], bytes.fromhex(program))
        sys.path_importer_cache.clear()  # It has the listings of folders that are now hidden.

    def confine_job(self) -> None:
        """Move the job's first process into a Landlock domain of its own, from which it can't reach the keeper."""
        ward = self._ward
        os.setsid()
        kernel.libc().prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        kernel.restrict(kernel.ruleset(ward["abi"], [*ward["job_rules"], ("/proc/self", ward["job_in_proc"])]))
        listener = kernel.add_filter(ward["calls"]["seccomp"], self._job_filter, kernel.WITH_LISTENER)
        socket.send_fds(self._channel, [_LISTENER], [listener])
        os.close(listener)
        self._channel.close()
        if self._pinned is not None:
            os.close(self._pinned)

    def pin(self, job: int) -> None:
        """Keep the job's folder in /proc open. A rule holds for an inode, and /proc replaces those that are closed."""
        if self._pinned is not None:
            os.close(self._pinned)
        self._pinned = os.open(f"/proc/{job}", os.O_PATH)

    def used_bytes(self, *, fresh: bool = False) -> int:
        return int(self._ask(_FRESH_SIZE if fresh else _SIZE))

    def empty(self) -> bool:
        return bool(self._ask(_EMPTY))

    def refused_calls(self) -> dict[str, str | None]:
        """Return the last job's `unsupported` and `denied` calls, which bubblewrap would have allowed."""
        answer: dict[str, str | None] = self._ask(_UNSUPPORTED)
        return answer

    def _ask(self, question: bytes) -> Any:
        self._channel.send(question)
        if not (answer := self._channel.recv(1 << 14)):
            raise ConnectionResetError
        return marshal.loads(answer)


class _Warden:
    def __init__(self, ward: dict[str, Any], keeper: int, temporary: Sequence[str]) -> None:
        self._ward, self._temporary, self._proxy = ward, temporary, Proxy(ward, keeper)
        self._size, self._size_holds_until = 0, 0.0

    def serve(self, channel: socket.socket, control: socket.socket) -> NoReturn:
        for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # They end the keeper, and we clear up.
            signal.signal(ending, signal.SIG_IGN)
        try:
            kernel.drop_privileges()  # What we open for a job must not carry root's.
            self._attend(channel, control)
        except ConnectionError:
            pass
        except BaseException as error:
            print(repr(error), file=sys.stderr, flush=True)
        finally:
            processes.end_all()
            _remove(self._ward["scratch"])
            os._exit(0)

    def _attend(self, channel: socket.socket, control: socket.socket) -> None:
        poller = select.poll()
        poller.register(channel, select.POLLIN)
        poller.register(control, 0)  # Its messages are the keeper's; only its closing is ours.
        while True:
            for descriptor, events in poller.poll():
                if descriptor == control.fileno():
                    return
                if descriptor == channel.fileno():
                    question, listeners, _, _ = socket.recv_fds(channel, 1, 1)
                    if not question:
                        return
                    if question == _LISTENER:
                        self._proxy.speed_up(listeners[0])
                        poller.register(listeners[0], select.POLLIN)
                    else:
                        channel.send(marshal.dumps(self._answer(question)))
                elif events & select.POLLIN:
                    self._proxy.answer(descriptor)
                elif events & select.POLLHUP:
                    poller.unregister(descriptor)
                    os.close(descriptor)

    def _answer(self, question: bytes) -> int | dict[str, str | None]:
        if question == _UNSUPPORTED:
            calls = {"unsupported": self._proxy.unsupported, "denied": self._proxy.denied}
            self._proxy.unsupported = self._proxy.denied = None
            return calls
        if question == _EMPTY:
            self._size, self._size_holds_until = 0, 0.0
            return all(map(_empty, self._temporary))
        return self._measure(question)

    def _measure(self, question: bytes) -> int:
        """A large tree is walked less often, so that walking takes a tenth of the time at most."""
        if (began := time.monotonic()) >= self._size_holds_until or question == _FRESH_SIZE:
            self._size = sum(map(_tree_bytes, self._temporary)) + _deleted_file_bytes()
            self._size_holds_until = began + 10 * (time.monotonic() - began)
        return self._size


def _empty(folder: str) -> bool:
    try:
        os.chmod(folder, 0o700)
        for name in os.listdir(folder):
            _remove(os.path.join(folder, name))
        os.utime(folder)
        return not os.listdir(folder)
    except OSError:
        return False


def _tree_bytes(root: str) -> int:
    total, pending = 0, [root]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    total += entry.stat(follow_symlinks=False).st_blocks * 512 + _BYTES_PER_ENTRY
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
    return total


def _deleted_file_bytes() -> int:
    """Return the size of the files that were deleted, and that a job still has open."""
    sizes = {}
    for pid in processes.descendants():
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if not (file := descriptor.stat()).st_nlink:
                        sizes[file.st_dev, file.st_ino] = file.st_blocks * 512
    return sum(sizes.values())


def _remove(path: str) -> None:
    """Remove a file or a tree. No job may be running, or it could swap a folder for a link."""
    if os.path.islink(path) or not os.path.isdir(path):
        with suppress(OSError):
            os.unlink(path)
        return
    import shutil  # Not before the fork: the keeper has no use for it.

    with suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):  # It was locked, or too deep for Python.
        if os.path.lexists(path):
            with suppress(OSError):
                os.waitpid(os.posix_spawnp(command[0], [*command, "--", path], os.environ), 0)
