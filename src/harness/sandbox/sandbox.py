"""A running sandbox as the harness sees it, and running one program in a sandbox of its own."""

import marshal
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec

from harness.errors import SandboxError
from harness.sandbox import cores, mounts
from harness.sandbox.mounts import SEARCH_PATH, library_folders
from harness.sandbox.policy import Backend, Launch, Policy
from harness.util.clock import stopped, suspended_with_us


class CappedOutput:
    """Collects up to `limit` bytes of output: the beginning and, with `keep_end`, also the end."""

    def __init__(self, limit: int, *, keep_end: bool) -> None:
        self._head_limit = limit // 2 if keep_end else limit
        self._tail_limit = limit - self._head_limit
        self._head = self._tail = b""
        self._cut = False

    def add(self, data: bytes) -> None:
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        rest = self._tail + data[room:]
        self._cut |= len(rest) > self._tail_limit
        self._tail = rest[-self._tail_limit :] if self._tail_limit else b""

    def text(self) -> str:
        return (self._head + (b"\n[output cut off]\n" if self._cut else b"") + self._tail).decode(errors="replace")


SOCKET_VARIABLE, TOKEN_VARIABLE = "PLAYFIELD_SOCKET", "PLAYFIELD_TOKEN"
LOGIN_VARIABLE, OPTIONS_VARIABLE = "PLAYFIELD_LOGIN", "PLAYFIELD_OPTIONS"

_START_KEEPER = (
    "import sys; sys.path.insert(0, sys.argv.pop()); from _inside.keeper import main; del sys.path[0]; main()"
)
_SECONDS_TO_EXIT = 10


@dataclass(frozen=True)
class Report:
    """How a job ended. By the time it is sent, none of the job's processes is left."""

    verdict: Literal["memory", "cpu", "idle", "processes"] | None
    status: int
    cpu_seconds: float
    clean: bool
    """Whether the sandbox is as new again, and can take another job."""
    is_exposed: bool
    """Whether the job had a child process or a handler, through which a signal from outside could have changed it."""
    unsupported: str | None = None
    """A call that bubblewrap would have allowed, and that this back end had to deny."""
    denied: str | None = None
    """The same, for a call that the job may have done without. It matters only if the job then failed."""


class Sandbox:
    """The harness's connection to a running keeper, which runs one job at a time."""

    def __init__(self, backend: Backend, policy: Policy, warm: Mapping[str, Sequence[str]] | None = None) -> None:
        """Start a keeper. Its first message, which `await_ready` takes, says that it is ready.

        It runs commands or, given the `libraries` and `sources` to `warm` up with, workers.
        """
        self._backend = backend
        with ExitStack() as cleanup:
            self.launch = launch = backend.prepare(policy, cleanup)
            self.environment = _environment(policy, launch)
            self.control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            cleanup.callback(self.control.close)
            with theirs, cores.limiting_children(policy):
                python = [sys.executable, "-S" if warm is None else "-s", "-P"]
                arguments = [*python, "-c", _START_KEEPER, str(theirs.fileno()), launch.keeper_path]
                self._process = subprocess.Popen(
                    [*launch.wrapper, *arguments],
                    env=self.environment,
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    pass_fds=[theirs.fileno(), *(file.fileno() for file in launch.files)],
                    start_new_session=True,
                )
            for file in launch.files:
                file.close()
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
    def pid(self) -> int:
        """The process id of the sandbox's first process, from which all others in it descend."""
        return self._process.pid

    @property
    def is_closed(self) -> bool:
        return self.control.fileno() < 0

    def order(self, descriptors: Sequence[int] = (), **message: Any) -> None:
        data = marshal.dumps(msgspec.to_builtins(message))
        # A keeper that has gone is noticed, and explained, when its answer is awaited.
        with suppress(ConnectionError):
            if descriptors:
                socket.send_fds(self.control, [data], descriptors)
            else:
                self.control.send(data)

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
    """Build a sandbox's environment from nothing. Of the launcher's variables, only the choice of GPUs is passed on."""
    environment = {
        "PATH": SEARCH_PATH,
        "HOME": launch.home or launch.temporary[0],
        "TMPDIR": launch.temporary[0],
        "USER": "player",
        "LANG": "C.UTF-8",
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        **cores.environment(policy),
    }
    if outside_prefix := [folder for folder in library_folders() if not folder.startswith(sys.prefix + os.sep)]:
        environment["PYTHONPATH"] = os.pathsep.join(outside_prefix)
    if (own_libraries := f"{sys.base_prefix}/lib") in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        environment["LD_LIBRARY_PATH"] = own_libraries  # Some builds of Python need it to start.
    if launch.api_socket:
        environment[SOCKET_VARIABLE] = launch.api_socket
    if launch.home:
        environment["XDG_CACHE_HOME"] = f"{launch.temporary[0]}/.cache"  # Keeps caches out of the run folder.
    if launch.login:
        environment[LOGIN_VARIABLE] = launch.login
    return {**environment, **launch.environment, **(mounts.environment() if policy.gpu else {}), **policy.environment}


OUTPUT_LIMIT = 32 << 10
_POLL_MILLISECONDS = 50


@dataclass(frozen=True)
class Completed:
    """How a command ended, and what it printed."""

    status: int
    """The exit status, or minus the signal that ended it."""
    output: str
    """The beginning and the end of what it printed."""
    ended_by: str | None
    """`memory`, `processes` or `stop`, if it did not end by itself."""


class Program:
    """A program that is running. `on_stdout` takes standard output as it comes; only standard error is then kept."""

    def __init__(
        self,
        backend: Backend,
        policy: Policy,
        argv: Sequence[str],
        *,
        stdin: bytes | None,
        environment: Mapping[str, str] | None = None,
        on_stdout: Callable[[bytes], None] | None = None,
    ) -> None:
        """Start the program. Without `stdin`, its input stays open for `send`."""
        self._output = CappedOutput(OUTPUT_LIMIT, keep_end=True)
        self._sinks: dict[int, Callable[[bytes], None]] = {}
        self._unsent, self._stopped, self._caps = b"", False, policy.caps
        with ExitStack() as cleanup, ExitStack() as theirs:
            self._sandbox = sandbox = cleanup.enter_context(Sandbox(backend, policy))
            sandbox.await_ready()
            cleanup.enter_context(suspended_with_us(sandbox.pid))
            if stdin is None:
                source, self._input = os.pipe()
                cleanup.callback(os.close, self._input)
                os.set_blocking(self._input, False)
            else:
                source = os.memfd_create("stdin")
                with open(source, "wb", closefd=False) as file:
                    file.write(stdin)
                    file.seek(0)
            theirs.callback(os.close, source)
            ends = []
            for sink in (on_stdout, self._output.add) if on_stdout else (self._output.add,):
                reading, writing = os.pipe()
                os.fchmod(writing, 0o622)  # Lets a sandbox that runs as another user open /dev/stdout.
                cleanup.callback(os.close, reading)
                theirs.callback(os.close, writing)
                self._sinks[reading] = sink
                ends.append(writing)
            search_path = os.pathsep.join(filter(None, [sandbox.launch.folder, sandbox.environment.get("PYTHONPATH")]))
            # OpenCode goes by PWD, and not by the folder that it is started in.
            variables = {"PYTHONPATH": search_path, "PWD": sandbox.launch.folder, **(environment or {})}
            sandbox.order([source, ends[0], ends[-1]], do="start", argv=argv, environment=variables)
            self._cleanup = cleanup.pop_all()

    def paused(self) -> AbstractContextManager[None]:
        """Keep the program and all that it started stopped during the block."""
        return stopped(self._sandbox.pid)

    def send(self, data: bytes) -> None:
        """Queue data for the program's input. It is written during `follow`."""
        self._unsent += data

    def follow(self, should_stop: Callable[[], bool], until: Callable[[], bool] = lambda: False) -> Completed | None:
        """Pass output on until the program and its children have ended. Return None if `until` holds first."""
        control = self._sandbox.control.fileno()
        while not until():
            poller = select.poll()
            for descriptor in (*self._sinks, control):
                poller.register(descriptor, select.POLLIN)
            if self._unsent:
                poller.register(self._input, select.POLLOUT)
            ready = {descriptor for descriptor, _ in poller.poll(_POLL_MILLISECONDS)}
            if ready == {control}:
                report = self._sandbox.await_report()
                if report.verdict == "processes":  # No call failed, so nothing else would tell it why.
                    self._output.add(f"\n[ended: over {self._caps.processes} processes and threads]\n".encode())
                ended_by = report.verdict or ("stop" if self._stopped else None)
                return Completed(report.status, self._output.text(), ended_by)
            self._exchange(ready)
            if not self._stopped and should_stop():
                self._stopped = True
                self._sandbox.order(do="finish")
        return None

    def _exchange(self, ready: set[int]) -> None:
        if self._unsent and self._input in ready:
            try:
                self._unsent = self._unsent[os.write(self._input, self._unsent) :]
            except BrokenPipeError:
                self._unsent = b""
        for descriptor in self._sinks.keys() & ready:
            if data := os.read(descriptor, 1 << 16):
                self._sinks[descriptor](data)
            else:
                del self._sinks[descriptor]

    def close(self) -> None:
        """Return once nothing in its sandbox is running."""
        self._cleanup.close()


def run_command(
    backend: Backend,
    policy: Policy,
    argv: Sequence[str],
    *,
    stdin: bytes = b"",
    environment: Mapping[str, str] | None = None,
    on_stdout: Callable[[bytes], None] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Completed:
    with closing(Program(backend, policy, argv, stdin=stdin, environment=environment, on_stdout=on_stdout)) as program:
        completed = program.follow(should_stop)
    assert completed is not None
    return completed
