"""The sandbox's first process. It forks one job at a time, watches it, and clears up after it.

It runs no submitted code and reads none of a job's output, so every job starts from the same state. What the harness
gives it to keep, which is what a trial worker compiled, it holds as bytes and never looks into.
When the harness's end of the control socket closes, for whatever reason, it exits, and the kernel
(or, under Landlock, the warden) ends the rest of the sandbox.

A keeper of commands needs only the standard library, which halves the time that each takes to start.
"""

import ctypes
import gc
import marshal
import os
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from . import processes
from .temporary import TemporaryFolder
from .watchdog import Watchdog

if TYPE_CHECKING:
    from .warden import Ward

_TICK_SECONDS = 0.02
_ROOM_FOR_OTHER_PROCESSES = 4096
_inbox = bytearray(1 << 18)
_ROOM_FOR_DESCRIPTORS, _CLOSE_ON_EXEC = socket.CMSG_SPACE(3 * 4), int(socket.MSG_CMSG_CLOEXEC)
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_SIGACTION_BYTES = 256
_libc = ctypes.CDLL(None)
_prctl = _libc.prctl


class Keeper:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._orders = select.poll()
        self._orders.register(control, select.POLLIN)
        self._setup, _ = self._receive()
        self._ward: Ward | None = None
        self._all_cores = os.sched_getaffinity(0)
        self._core: int | None = None
        self._job_handlers: dict[int, Any] = {}
        self._folders: list[TemporaryFolder | Ward]
        if self._setup["warm"] is not None:  # Now, since Landlock will hide this package.
            from msgspec.json import encode

            from . import compiled, worker

            self._compiled, self._worker = compiled, worker
            self._encode: Callable[[object], bytes] = encode
        else:  # Workers must not inherit this module, which would hide a controller's own of that name.
            import json

            self._encode = lambda message: json.dumps(message).encode()
        if self._setup["ward"]:
            from . import warden

            self._ward = warden.Ward(self._setup["ward"], control, *self._setup["temporary"])
            self._folders = [self._ward]
        else:
            self._folders = [TemporaryFolder(path, self._setup["namespaces"]) for path in self._setup["temporary"]]

    def serve(self) -> None:
        if self._setup["warm"] is not None:
            self._worker.warm_up(self._setup["folder"], **self._setup["warm"])
            if _cuda_has_started():  # The harness then starts a keeper that leaves the imports to each job.
                print("a library started CUDA as it was imported, so no fork could use the GPU", file=sys.stderr)
                return
            self._job_handlers = _remove_signal_handlers()
            for folder in self._folders:
                folder.empty()  # Some libraries leave files when they are imported.
        os.chdir(self._setup["folder"])
        _lower_limit(resource.RLIMIT_FSIZE, self._setup["file_bytes"])
        if self._setup["namespaces"]:
            _lower_limit(resource.RLIMIT_NPROC, self._setup["processes"] + 1)
        elif self._ward:  # Here the limit counts all of the user's processes, so it only backs the watchdog up.
            others = processes.on_the_machine() + _ROOM_FOR_OTHER_PROCESSES
            _lower_limit(resource.RLIMIT_NPROC, self._setup["processes"] + others)
        gc.freeze()  # A child's collections would otherwise copy every page of the heap.
        self._send({"ready": True})
        while True:
            order, descriptors = self._receive()
            if order["do"] == "keep":
                with open(descriptors[0], "rb") as file:
                    self._compiled.inherited = file.read()
            elif order["do"] == "start":  # Other orders that arrive now were meant for a job that is over.
                report = self._run(order, descriptors)
                report |= self._ward.refused_calls() if self._ward else {}
                self._send(report | {"clean": all(folder.empty() for folder in self._folders)})

    def _receive(self) -> tuple[dict[str, Any], list[int]]:
        size, attached, _, _ = self._control.recvmsg_into([_inbox], _ROOM_FOR_DESCRIPTORS, _CLOSE_ON_EXEC)
        if not size:
            raise ConnectionResetError
        # Orders are trusted, and JSON would cost each job twenty more page faults. The harness reads only JSON.
        return marshal.loads(_inbox), memoryview(attached[0][2]).cast("i").tolist() if attached else []

    def _send(self, message: dict[str, Any]) -> None:
        self._control.send(self._encode(message))

    def _run(self, job: dict[str, Any], descriptors: list[int]) -> dict[str, Any]:
        relay = None
        if self._setup["relay"]:
            from .relay import Relay  # Controllers have none, and must not pay for the import.

            relay = Relay(*self._setup["relay"])
        if job.get("core", self._core) != self._core:
            self._core = job["core"]
            with suppress(OSError):
                os.sched_setaffinity(0, self._all_cores if self._core is None else {self._core})
        if (pid := os.fork()) == 0:
            try:
                self._become(job, descriptors)
            except OSError as error:
                os.write(descriptors[-1], f"The job did not start: {error}\n".encode())
            finally:
                os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)
        if relay:
            relay.start()
        if self._ward:
            self._ward.pin(pid)
        process_cap = self._setup["processes"] if self._ward else None
        watchdog = Watchdog(pid, self._setup["memory_bytes"], process_cap, job.get("seconds"), self._folders)
        next_tick = time.monotonic() + _TICK_SECONDS
        while not watchdog.job_is_over:
            if self._orders.poll(max(0.0, next_tick - time.monotonic()) * 1000):
                order, _ = self._receive()
                if order["do"] == "finish":
                    break
                getattr(watchdog, order["do"])(order["seconds"])
            else:
                watchdog.tick()
                next_tick = time.monotonic() + _TICK_SECONDS
        return watchdog.finish()

    def _become(self, job: dict[str, Any], descriptors: list[int]) -> None:
        os.close(self._control.fileno())
        _prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
        for number, action in self._job_handlers.items():
            _libc.sigaction(number, action, None)
        if self._ward:
            self._ward.confine_job()
        else:
            os.setpgid(0, 0)
        if "argv" in job:
            for target, descriptor in enumerate(descriptors):
                os.dup2(descriptor, target)
            _execute(job["argv"], job["environment"])
        calls, answers, output = descriptors
        os.dup2(output, 1)
        os.dup2(output, 2)
        self._worker.serve(calls, answers, self._setup["folder"], job["module"], job["seed"], job["is_trial"])


def _remove_signal_handlers() -> dict[int, Any]:
    """Remove the handlers that libraries have installed, and return each one's `struct sigaction`.

    The first process of a PID namespace receives only the signals that it handles, so a job could end it through one.
    """
    removed = {}
    for number in signal.valid_signals():
        action = ctypes.create_string_buffer(_SIGACTION_BYTES)
        if _libc.sigaction(number, None, action) == 0 and ctypes.c_size_t.from_buffer(action).value > signal.SIG_IGN:
            removed[int(number)] = action
            _libc.signal(number, None)
    return removed


def _cuda_has_started() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def _lower_limit(which: int, value: int) -> None:
    _, hard = resource.getrlimit(which)
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(which, (value, value))


def _execute(argv: list[str], environment: dict[str, str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, os.environ | environment)
    except OSError as error:
        os.write(2, f"{argv[0]}: {error.strerror}\n".encode())
        os._exit(127)


def main() -> None:
    # With no handler, the first process of a PID namespace is deaf to every signal from inside it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _lower_limit(resource.RLIMIT_CORE, 0)
    os.umask(0o022)
    try:
        with suppress(ConnectionError):
            Keeper(socket.socket(fileno=int(sys.argv.pop()))).serve()
    finally:
        processes.end_all()
    os._exit(0)
