"""Under Landlock, the keeper's parent. It stays outside, and does what namespaces would have done.

It answers a job's trapped calls and looks after the temporary folder. When the harness or the keeper has gone, for
whatever reason, it ends all that is left. If it goes itself, the keeper does.
"""

import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any, NoReturn

from . import kernel, processes
from .proxy import Proxy

_SIZE, _FRESH_SIZE, _EMPTY, _LISTENER = b"s", b"f", b"e", b"l"
_BYTES_PER_ENTRY = 1024
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36


class Ward:
    """The keeper's side. Making one forks: the warden stays behind, and the child returns, confined."""

    def __init__(self, ward: dict[str, Any], control: socket.socket, temporary: str) -> None:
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
        """In the job's first process. From a domain of its own, it can't reach the keeper."""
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
        """A rule holds for an inode, and /proc makes a new one for a folder that nobody has open."""
        if self._pinned is not None:
            os.close(self._pinned)
        self._pinned = os.open(f"/proc/{job}", os.O_PATH)

    def used_bytes(self, *, fresh: bool = False) -> int:
        return self._ask(_FRESH_SIZE if fresh else _SIZE)

    def empty(self) -> bool:
        return bool(self._ask(_EMPTY))

    def _ask(self, question: bytes) -> int:
        self._channel.send(question)
        if not (answer := self._channel.recv(32)):
            raise ConnectionResetError
        return int(answer)


class _Warden:
    def __init__(self, ward: dict[str, Any], keeper: int, temporary: str) -> None:
        self._ward, self._keeper, self._temporary = ward, keeper, temporary
        self._size, self._size_holds_until = 0, 0.0
        os.chmod(temporary, 0o700)

    def serve(self, channel: socket.socket, control: socket.socket) -> NoReturn:
        for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # They end the keeper, and we clear up.
            signal.signal(ending, signal.SIG_IGN)
        try:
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
        proxy, poller = Proxy(self._ward, self._keeper), select.poll()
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
                        poller.register(listeners[0], select.POLLIN)
                    else:
                        channel.send(b"%d" % (self._empty() if question == _EMPTY else self._measure(question)))
                elif events & select.POLLIN:
                    proxy.answer(descriptor)
                elif events & select.POLLHUP:
                    poller.unregister(descriptor)
                    os.close(descriptor)

    def _measure(self, question: bytes) -> int:
        """A large tree is walked less often, so that walking takes a tenth of the time at most."""
        if (began := time.monotonic()) >= self._size_holds_until or question == _FRESH_SIZE:
            self._size = _tree_bytes(self._temporary)
            self._size_holds_until = began + 10 * (time.monotonic() - began)
        return self._size

    def _empty(self) -> bool:
        self._size, self._size_holds_until = 0, 0.0
        try:
            os.chmod(self._temporary, 0o700)
            for name in os.listdir(self._temporary):
                _remove(os.path.join(self._temporary, name))
            os.utime(self._temporary)
            return not os.listdir(self._temporary)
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


def _remove(path: str) -> None:
    """Only while no job is running."""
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
