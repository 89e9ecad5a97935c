"""The harness's side of a sandboxed worker. Nothing that the worker sends is trusted."""

import errno
import fcntl
import json
import math
import os
import select
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any

import msgspec

from harness.engine.poll import POLLIN, POLLOUT, TICK_SECONDS, Polled
from harness.engine.snapshot import Snapshot
from harness.errors import PlayfieldError, SandboxError
from harness.problem import Json
from harness.sandbox._inside import compiled
from harness.sandbox._inside.observation import pack
from harness.sandbox._inside.watchdog import SHUTDOWN_SIGNALS
from harness.sandbox._inside.worker import (
    ANSWER,
    CALL,
    CRASH,
    FIRST_READ,
    LARGEST_ANSWER,
    NOT_PLAIN,
    OUT_OF_MEMORY,
    RESULT,
)
from harness.sandbox.policy import Backend, Policy, ResourceLimits
from harness.sandbox.sandbox import OPTIONS_VARIABLE, CappedOutput, Report, Sandbox

OUTPUT_LIMIT = 4 << 10
PENDING = object()
"""What stands for an answer that has not wholly arrived."""
SIGNAL_GRACE_SECONDS = 5.0
"""How long a signal to all processes of a job may take to reach the last of them."""
_SCORING_SETTINGS = ("controller.memory_mb", "controller.seconds_to_load", "controller.seconds_per_episode")
_LONGEST_ERROR = 4000
_KEEPER_STARTUP_SECONDS = 120
_USUAL_PIPE, _LARGEST_PIPE = 1 << 16, 1 << 20
_WRITTEN_WHOLE = select.PIPE_BUF - CALL.size
# A worker says how much of its time went on the framework's work. It is believed up to these nanoseconds.
_OVERHEAD_PER_OBSERVATION, _OVERHEAD_PER_BYTE = 50_000, 100
_OVERHEAD_GRANTED_AHEAD = 20_000_000

# A step is a fifth cheaper if the poll loop is left out of it, and cheaper again if no other worker runs in between.
QUICK_SECONDS = 100e-6
"""A worker whose last answer took no longer than this is waited for on the spot, for up to a millisecond."""
_TURN_SECONDS = 0.01
"""After this long, the other sandboxes get their turn all the same."""

_decode = msgspec.json.Decoder().decode
_pack_call, _unpack_header, _HEADER = CALL.pack, ANSWER.unpack_from, ANSWER.size


class Fault(Exception):
    """Something that the submitted code did wrong. It costs an episode, and never the run.

    `outcome` is `crash`, `invalid_action`, `timeout` or `memory`, and `message` is what the code's author is told.
    """

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message[-_LONGEST_ERROR:])
        self.outcome, self.message = outcome, message[-_LONGEST_ERROR:]

    def __reduce__(self) -> tuple[Any, ...]:
        return Fault, (self.outcome, self.message)


class UnsupportedCall(PlayfieldError):
    """The controller made a call that only another back end can allow, so this one can't give it a final score."""


class _Disconnected(Fault):
    """The worker closed its channel. Only the keeper's report can say why."""

    def __init__(self) -> None:
        super().__init__("crash", "")


@dataclass(frozen=True)
class Allowance:
    """What a worker may use. The times are CPU time."""

    memory_mb: int
    """The cap on its resident memory plus its temporary files."""
    seconds_to_load: float
    """The time for importing the code and running `get_controller()`."""
    seconds: float
    """The time for all calls after that."""
    names: tuple[str, str, str]
    """The names of the settings behind these three, which a fault's message quotes."""


@dataclass(frozen=True)
class WorkerResult:
    """How a worker ended."""

    fault: Fault | None
    output: str
    cpu_seconds: float
    """The CPU time that the worker used after loading, without the framework's own work."""
    is_exposed: bool = False
    """Whether a signal from outside could be behind it: it died of one, or had a handler or a child to receive one."""
    is_unsupported: bool = False
    """Whether its fault is a call that another back end would have allowed."""


class SignalCanary:
    """An idle process outside every sandbox, which only a signal from outside can end.

    A worker's exit status does not say who sent the signal, and a controller can send itself any. A signal to all
    processes of the job ends the canary too, even where the harness ignores it.
    """

    def __init__(self) -> None:
        self._signalled_at = -math.inf
        self._start()

    def _start(self) -> None:
        reading, self._input = os.pipe()  # It exits when this is closed, so it can't outlive the harness.
        try:
            self._pid = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", "read _"],
                {},
                file_actions=[(os.POSIX_SPAWN_DUP2, reading, 0)],
                setpgroup=0,
                setsigmask=(),
                setsigdef=SHUTDOWN_SIGNALS,
            )
        finally:
            os.close(reading)

    def signalled_at(self) -> float:
        """Return the monotonic time at which a signal was last noticed, or minus infinity."""
        with suppress(ChildProcessError):  # Where SIGCHLD is ignored, the kernel has reaped it.
            if not os.waitpid(self._pid, os.WNOHANG)[0]:
                return self._signalled_at
        self._signalled_at, ended = monotonic(), self._input
        self._start()
        os.close(ended)
        return self._signalled_at

    def close(self) -> None:
        os.close(self._input)
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


class ForkServer:
    """A sandbox that is kept warm for one controller, and forks a fresh worker on demand."""

    def __init__(
        self,
        backend: Backend,
        snapshot: Snapshot,
        caps: ResourceLimits,
        seconds_to_load: float,
        *,
        gpu: bool = False,
        options: Mapping[str, Json] | None = None,
        names: tuple[str, str, str] = _SCORING_SETTINGS,
        readable: tuple[Path, ...] = (),
    ) -> None:
        self._names = names
        environment = {OPTIONS_VARIABLE: json.dumps(options or {})}
        self._backend = backend
        self._policy = Policy("controller", snapshot.folder, caps, gpu=gpu, environment=environment, readable=readable)
        self._snapshot, self._seconds_to_load = snapshot, seconds_to_load
        self._libraries = snapshot.libraries
        self._sandbox: Sandbox | None = None
        self.compiled = self._in_the_keeper = b""
        """What a trial worker compiled, which later workers are to inherit."""

    def new_worker(self, seed: int, *, is_trial: bool = False) -> Polled["Worker"]:
        """Fork a worker, after starting the sandbox if it is not running. A trial worker must see no episode.

        If the calling thread is pinned to a core, so is the worker.
        """
        if self._sandbox is None or self._sandbox.is_closed:
            warm = {"libraries": self._libraries, "sources": self._snapshot.sources}
            self._sandbox, self._in_the_keeper = Sandbox(self._backend, self._policy, warm), b""
            yield from _await_keeper(self._sandbox, _KEEPER_STARTUP_SECONDS + self._seconds_to_load)
            self._sandbox.await_ready()
        job = {"module": self._snapshot.module, "seed": seed, "seconds": self._seconds_to_load, "is_trial": is_trial}
        job["core"] = min(cores) if len(cores := os.sched_getaffinity(0)) == 1 else None
        while True:
            try:
                if self.compiled != self._in_the_keeper:
                    with open(os.memfd_create("compiled"), "wb") as file:
                        file.write(self.compiled)
                        file.seek(0)
                        self._sandbox.order([file.fileno()], do="keep")
                    self._in_the_keeper = self.compiled
                return Worker(self._sandbox, self._policy.caps, job, self._names)
            except OSError as error:
                # The limit on descriptors in transit is per user, so another worker can use it up until it ends.
                if error.errno != errno.ETOOMANYREFS:
                    raise
            yield {}

    def stop_preloading(self) -> None:
        """Leave the libraries for each worker to import, in case one of them harms the keeper."""
        self._libraries = []

    def close(self) -> None:
        if self._sandbox is not None:
            self._sandbox.close()


def _await_keeper(sandbox: Sandbox, seconds: float = math.inf) -> Polled[None]:
    """Wait until the keeper has sent a message, or has gone."""
    wait = {sandbox.control.fileno(): POLLIN}
    while (yield wait) is None:
        seconds -= TICK_SECONDS  # Counted in ticks, so that a harness that was suspended does not blame the keeper.
        if seconds <= 0:
            raise SandboxError("the sandbox stopped answering. Check that the machine has memory to spare.")


class Worker:
    """One fresh process that has loaded the submitted code."""

    def __init__(
        self, sandbox: Sandbox, caps: ResourceLimits, job: dict[str, Any], names: tuple[str, str, str]
    ) -> None:
        self._sandbox, self._caps, self._names = sandbox, caps, names
        (calls, self._calls), (self._answers, answers), (self._printed, printing) = os.pipe(), os.pipe(), os.pipe()
        try:
            sandbox.order([calls, answers, printing], do="start", **job)
        except OSError:
            self.close()
            raise
        finally:
            for theirs in (calls, answers, printing):
                os.close(theirs)
        for ours in (self._calls, self._answers, self._printed):
            os.set_blocking(ours, False)
        self._output = CappedOutput(OUTPUT_LIMIT, keep_end=False)
        self._wait = {self._answers: POLLIN}
        self._answered = select.poll()
        self._answered.register(self._answers, POLLIN)
        self._asked_at = self._turn_ends = 0.0
        self._unsent: bytes | memoryview = b""
        self._received: bytes | bytearray = b""
        self._largest_answer = LARGEST_ANSWER + 2 * compiled.LARGEST * job["is_trial"]
        self.compiled = b""
        """What a trial worker compiled as it loaded."""
        self._encode = msgspec.msgpack.Encoder(enc_hook=self.pack).encode
        self._has_arrays, self._pipe_size = False, _USUAL_PIPE
        self._seconds = math.inf
        self._overhead_claimed = self._overhead_possible = 0
        self._overhead_granted = _OVERHEAD_GRANTED_AHEAD
        self._allowance = f"{job['seconds']:g} s for loading ({names[1]})"
        self._silent_since: float | None = None

    def loaded(self) -> Polled[list[str]]:
        """Wait for `get_controller()`, and return which methods its result has."""
        try:
            methods, self.compiled = msgspec.convert((yield from self.await_answer()), tuple[list[str], bytes])
        except msgspec.ValidationError:
            return []
        return methods

    def allow(self, seconds: float) -> None:
        """End the loading phase, and give the worker this much CPU time from now on."""
        self._seconds = seconds
        self._sandbox.order(do="allow", seconds=seconds + _OVERHEAD_GRANTED_AHEAD / 1e9)
        self._allowance = f"{seconds:g} s ({self._names[2]})"

    def call(self, method: str, argument: Json, observations: int = 1) -> Polled[Json]:
        """Call a method of the controller, and return its untrusted answer."""
        answer = self.ask(method, argument, observations)
        return (yield from self.await_answer()) if answer is PENDING else answer

    def ask(self, method: str, argument: Json, observations: int = 1) -> Json:
        """Send a call, and return its answer if that comes at once. After `PENDING`, `await_answer` gives it."""
        body = self._encode((method, argument))
        size = len(body)
        possible = _OVERHEAD_PER_OBSERVATION * observations + _OVERHEAD_PER_BYTE * size
        if self._overhead_claimed + possible > self._overhead_granted:
            # The keeper must not end a worker for overhead that it has had no chance to report yet.
            self._overhead_granted = self._overhead() + possible + _OVERHEAD_GRANTED_AHEAD
            self._sandbox.order(do="extend_to", seconds=self._seconds + self._overhead_granted / 1e9)
        self._overhead_possible += possible
        message = _pack_call(size, self._has_arrays) + body
        self._asked_at = now = monotonic()
        if now >= self._turn_ends or size > _WRITTEN_WHOLE:
            if size > self._pipe_size:
                self._widen_pipe(size)
            self._send(message)
            return PENDING
        try:
            os.write(self._calls, message)
        except (BlockingIOError, BrokenPipeError):
            self._send(message)
        # A worker on our core has usually answered before the write returns.
        if (answer := self._read_answer()) is not PENDING or not self._answered.poll(1):
            return answer
        if monotonic() - now > QUICK_SECONDS:
            self._turn_ends = 0.0
        return self._read_answer()

    def pack(self, array: Any) -> Any:
        """Pack an array for a call. The encoder does so too, but takes twice as long to find that it must."""
        self._has_arrays = True
        return pack(array)

    def _overhead(self) -> int:
        """Return the worker's nanoseconds for exchanging messages and making lists, which are not the controller's."""
        return min(self._overhead_claimed, self._overhead_possible)

    def _widen_pipe(self, size: int) -> None:
        """Let a large call cross in one write, if the user's quota for pipes has room."""
        self._pipe_size = 2 * size
        with suppress(OSError):
            fcntl.fcntl(self._calls, fcntl.F_SETPIPE_SZ, min(size + CALL.size, _LARGEST_PIPE))

    def await_answer(self) -> Polled[Json]:
        """Wait in the poll loop for the answer to the last call."""
        self._silent_since = None
        while True:
            ready = yield self._wait
            if ready == self._answers and (answer := self._read_answer()) is not PENDING:
                now = monotonic()
                self._turn_ends = now + _TURN_SECONDS if now - self._asked_at <= QUICK_SECONDS else 0.0
                return answer
            if ready == self._calls:
                self._send(self._unsent)
            self._while_waiting(ready)

    def _read_answer(self) -> Json:
        """Read what has arrived, and return the answer or `PENDING`."""
        try:
            data: bytes | bytearray = os.read(self._answers, 1 << 16 if self._received else FIRST_READ)
        except BlockingIOError:
            return PENDING
        if not data:
            raise _Disconnected
        if self._received:
            self._received += data
            data = self._received
        if (size := len(data) - _HEADER) >= 0:
            length, overhead = _unpack_header(data)
            if size >= length:
                self._received, self._overhead_claimed = b"", overhead or self._overhead_claimed
                return _parse_answer(data[_HEADER:])
            if length > self._largest_answer:
                raise Fault("invalid_action", f"The answer is larger than {LARGEST_ANSWER >> 20} MB.")
        self._received = self._received or bytearray(data)
        return PENDING

    def _send(self, message: bytes | memoryview) -> None:
        try:
            sent = os.write(self._calls, message)
        except BlockingIOError:
            sent = 0
        except BrokenPipeError:
            sent = len(message)  # It may have said why before it went.
        if sent < len(message) or self._unsent:
            self._unsent = memoryview(message)[sent:]
            self._watch(self._calls, POLLOUT if self._unsent else 0)

    def _watch(self, descriptor: int, events: int) -> None:
        self._wait = {fd: mask for fd, mask in (self._wait | {descriptor: events}).items() if mask}

    def _while_waiting(self, ready: int | None) -> None:
        """Take output, and tell the keeper how long we have waited for an answer."""
        if ready == self._printed:
            self._take_output()
        elif ready is None and self._take_output():
            # Only a worker that prints is watched for it, as each descriptor makes every step dearer.
            self._watch(self._printed, POLLIN)
        now = monotonic()
        if self._silent_since is None:
            self._silent_since = now
        elif (silence := now - self._silent_since) >= TICK_SECONDS:
            self._silent_since = now
            if ready != self._answers and _is_readable(self._answers):
                return  # It answered while we were busy with another sandbox.
            if _is_readable(self._sandbox.control.fileno()) and not _is_readable(self._answers):
                raise _Disconnected  # The keeper has gone, and nobody is keeping time.
            # A longer gap means that we were held up or suspended ourselves.
            self._sandbox.order(do="silent_for", seconds=min(silence, 2 * TICK_SECONDS))

    def _take_output(self) -> bool:
        with suppress(BlockingIOError):
            if data := os.read(self._printed, 1 << 16):
                self._output.add(data)
                return True
            self._watch(self._printed, 0)
        return False

    def finish(self, fault: Fault | None) -> Polled[WorkerResult]:
        """End all the worker's processes, and say how it ended. A broken cap takes precedence over `fault`."""
        self._sandbox.order(do="finish")
        # No time limit: a worker decides how much there is to clear up, and must not get a second try by that.
        yield from _await_keeper(self._sandbox)
        report = self._sandbox.await_report()
        while self._take_output():
            pass
        cpu_seconds = max(0.0, report.cpu_seconds - self._overhead() / 1e9) if self._seconds < math.inf else 0.0
        if report.verdict is None and cpu_seconds > self._seconds:
            report = replace(report, verdict="cpu")
        blamed = self._fault_of(report, fault)
        if call := self._unsupported_call(report, blamed):
            blamed = Fault(
                "crash",
                f"The controller called {call}, which works under bubblewrap but not under Landlock. "
                "Do without that call, and name files by relative paths or $TMPDIR.",
            )
        if not report.clean:
            self._sandbox.close()
        was_killed = isinstance(fault, _Disconnected) and -report.status in (*SHUTDOWN_SIGNALS, signal.SIGKILL)
        # The keeper kills a worker that breaks a cap. A signal can lead to a timeout, but not to the other verdicts.
        is_exposed = report.verdict not in ("memory", "processes") and (
            report.is_exposed or (was_killed and report.verdict is None)
        )
        return WorkerResult(blamed, self._output.text(), cpu_seconds, is_exposed, is_unsupported=bool(call))

    def _unsupported_call(self, report: Report, fault: Fault | None) -> str | None:
        """Name a call through which Landlock, and not the controller, may have decided the result."""
        if report.unsupported or fault is None:
            return report.unsupported
        # A signal can interrupt any call that waits for the warden, and Python does not retry the likes of `stat`.
        if self._sandbox.launch.ward and fault.message.rstrip().rpartition("\n")[2].startswith("InterruptedError: ["):
            return "a file operation while a signal's handler was due"
        return report.denied

    def _fault_of(self, report: Report, fault: Fault | None) -> Fault | None:
        if report.verdict == "memory":
            return Fault("memory", f"It used more than {self._caps.memory_mb} MB ({self._names[0]}).")
        if report.verdict == "processes":
            return Fault(
                "crash", f"It ran over {self._caps.processes} processes and threads (controller.max_processes)."
            )
        if report.verdict == "cpu":
            return Fault("timeout", f"It used more CPU time than its {self._allowance}.")
        if report.verdict == "idle":
            return Fault("timeout", f"It was asleep or stopped for far longer than its {self._allowance}.")
        if isinstance(fault, _Disconnected):
            status = report.status
            how = (
                f"exited with status {status}"
                if status >= 0
                else f"was ended by a signal ({signal.strsignal(-status)})"
            )
            return Fault("crash", f"Its process {how} without answering.")
        return fault

    def close(self) -> None:
        for descriptor in (self._calls, self._answers, self._printed):
            os.close(descriptor)


def _is_readable(descriptor: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, POLLIN)
    return bool(poller.poll(0))


def _parse_answer(body: bytes | bytearray) -> Json:
    kind = body[:1]
    try:
        content = _decode(body[1:])
    except (ValueError, RecursionError) as error:
        raise Fault("invalid_action" if kind == RESULT else "crash", f"The answer cannot be read: {error}") from None
    if kind == RESULT:
        return content
    outcomes = {CRASH: "crash", OUT_OF_MEMORY: "memory", NOT_PLAIN: "invalid_action"}
    raise Fault(outcomes.get(bytes(kind), "crash"), str(content))
