"""A running sandbox, as the harness sees it: a keeper that takes orders over a socket."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec

from harness.errors import SandboxError
from harness.sandbox import gpu
from harness.sandbox.mounts import library_folders
from harness.sandbox.policy import Backend, Launch, Policy

SOCKET_VARIABLE, TOKEN_VARIABLE = "PLAYFIELD_SOCKET", "PLAYFIELD_TOKEN"
LOGIN_VARIABLE, OPTIONS_VARIABLE = "PLAYFIELD_LOGIN", "PLAYFIELD_OPTIONS"

_START_KEEPER = (
    "import sys; sys.path.insert(0, sys.argv.pop()); from _inside.keeper import main; del sys.path[0]; main()"
)
_SECONDS_TO_EXIT = 10
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Report:
    """How a job ended. By the time it is sent, none of the job's processes is left."""

    verdict: Literal["memory", "cpu", "idle", "processes"] | None
    status: int
    cpu_seconds: float
    clean: bool
    """Whether the sandbox is as new again, and can take another job."""


class Sandbox:
    def __init__(self, backend: Backend, policy: Policy, warm: Mapping[str, Sequence[str]] | None = None) -> None:
        """Start a keeper. Its first message, which `await_ready` takes, says that it is ready."""
        self._backend = backend
        with ExitStack() as cleanup:
            self.launch = launch = backend.prepare(policy, cleanup)
            self.environment = _environment(policy, launch)
            self.control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            cleanup.callback(self.control.close)
            with theirs:
                arguments = [sys.executable, "-s", "-P", "-c", _START_KEEPER, str(theirs.fileno()), launch.keeper_path]
                self._process = subprocess.Popen(
                    [*launch.wrapper, *arguments],
                    env=self.environment,
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno(), *launch.descriptors],
                    start_new_session=True,
                )
            self._cleanup = cleanup.pop_all()
        self.order(
            namespaces=bool(backend.name) and not launch.ward,
            ward=launch.ward,
            folder=launch.folder,
            temporary=launch.temporary,
            memory_bytes=policy.caps.memory_mb << 20,
            file_bytes=policy.caps.file_mb << 20,
            processes=policy.caps.processes,
            warm=warm,
            relay=policy.relay and launch.relay_socket and [policy.relay.port, launch.relay_socket],
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_closed(self) -> bool:
        return self.control.fileno() < 0

    def order(self, descriptors: Sequence[int] = (), **message: Any) -> None:
        # A keeper that has gone is noticed, and explained, when its answer is awaited.
        with suppress(ConnectionError):
            if descriptors:
                socket.send_fds(self.control, [msgspec.json.encode(message)], descriptors)
            else:
                self.control.send(msgspec.json.encode(message))

    def await_ready(self) -> None:
        if not self._receive():
            raise SandboxError(f"the sandbox did not start: {self._backend.explain(self._last_words())}")

    def await_report(self) -> Report:
        if not (message := self._receive()):
            raise SandboxError(f"the sandbox broke down: {self._last_words()}")
        return msgspec.json.decode(message, type=Report)

    def _receive(self) -> bytes:
        try:
            return self.control.recv(4096)
        except ConnectionError:
            return b""

    def _last_words(self) -> str:
        self._stop()
        assert self._process.stderr is not None
        os.set_blocking(self._process.stderr.fileno(), False)
        lines = (self._process.stderr.read() or b"").decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"its first process ended with status {self._process.returncode}"

    def _stop(self) -> None:
        self.control.close()
        try:
            self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            # The keeper is stuck, perhaps in an import. Under a wrapper, it is the wrapper's child.
            pid = self._process.pid
            with suppress(OSError), open(f"/proc/{pid}/task/{pid}/children") as children:
                for child in children.read().split():
                    os.kill(int(child), signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_SECONDS_TO_EXIT)  # A warden now clears up.
            self._process.kill()
            self._process.wait()

    def close(self) -> None:
        """Return once nothing in the sandbox is running."""
        with self._cleanup:
            self._stop()
            assert self._process.stderr is not None
            self._process.stderr.close()


def _environment(policy: Policy, launch: Launch) -> dict[str, str]:
    """Built from nothing: no variable of the launcher's is passed on, but for the choice of GPUs."""
    environment = {
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin",
        "HOME": launch.home or launch.temporary[0],
        "TMPDIR": launch.temporary[0],
        "USER": "player",
        "LANG": "C.UTF-8",
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    if outside_prefix := [folder for folder in library_folders() if not folder.startswith(sys.prefix + os.sep)]:
        environment["PYTHONPATH"] = os.pathsep.join(outside_prefix)
    if (own_libraries := f"{sys.base_prefix}/lib") in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        environment["LD_LIBRARY_PATH"] = own_libraries  # Some builds of Python need it to start.
    if policy.role == "controller":
        # Threads would spend the CPU budget waiting, and make sums depend on the machine.
        environment |= dict.fromkeys(_ONE_THREAD, "1")
    if launch.api_socket:
        environment[SOCKET_VARIABLE] = launch.api_socket
    if launch.home:
        environment["XDG_CACHE_HOME"] = f"{launch.temporary[0]}/.cache"  # Keeps caches out of the run folder.
    if launch.login:
        environment[LOGIN_VARIABLE] = launch.login
    return {**environment, **launch.environment, **(gpu.environment() if policy.gpu else {}), **policy.environment}
