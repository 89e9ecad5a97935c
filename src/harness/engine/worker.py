"""The harness's side of a sandboxed worker. Nothing that the worker sends is trusted."""

import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from select import POLLIN, POLLOUT
from typing import Any

import msgspec

from harness.engine.lanes import TICK_SECONDS, Steps
from harness.errors import SandboxError
from harness.problem import Json
from harness.sandbox._inside.worker import CRASH, NOT_PLAIN, OUT_OF_MEMORY, RESULT
from harness.sandbox.output import CappedOutput
from harness.sandbox.policy import Backend, Caps, Policy
from harness.sandbox.sandbox import Report, Sandbox
from harness.store.snapshot import Snapshot

LARGEST_ANSWER = 1 << 20
OUTPUT_LIMIT = 4 << 10
_LONGEST_ERROR = 4000
_KEEPER_PATIENCE_SECONDS = 120

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.json.Decoder().decode


class Fault(Exception):
    """Something that the submitted code did wrong. It costs an episode, and never the run."""

    def __init__(self, outcome: str, message: str) -> None:
        self.outcome, self.message = outcome, message[-_LONGEST_ERROR:]


class _Vanished(Fault):
    """The worker closed its channel. Only the keeper's report can say why."""

    def __init__(self) -> None:
        super().__init__("crash", "")


@dataclass(frozen=True)
class Ending:
    fault: Fault | None
    output: str
    cpu_seconds: float


class Station:
    """A sandbox that is kept warm for one controller, and forks a fresh worker on demand."""

    def __init__(self, backend: Backend, snapshot: Snapshot, caps: Caps, seconds_to_load: float) -> None:
        self._backend, self._policy = backend, Policy("controller", snapshot.folder, caps)
        self._snapshot, self._seconds_to_load = snapshot, seconds_to_load
        self._libraries = snapshot.libraries
        self._sandbox: Sandbox | None = None

    def new_worker(self, seed: int) -> Steps["Worker"]:
        if self._sandbox is None or self._sandbox.is_closed:
            warm = {"libraries": self._libraries, "sources": self._snapshot.sources}
            self._sandbox = Sandbox(self._backend, self._policy, warm)
            yield from _await_keeper(self._sandbox, self._seconds_to_load)
            self._sandbox.await_ready()
        return Worker(self._sandbox, self._policy.caps, self._snapshot.module, seed, self._seconds_to_load)

    def stop_preloading(self) -> None:
        """A library that harms the keeper is left for each worker to import at its own risk."""
        self._libraries = []

    def close(self) -> None:
        if self._sandbox is not None:
            self._sandbox.close()


def _await_keeper(sandbox: Sandbox, extra_seconds: float = 0) -> Steps[None]:
    wait = {sandbox.control.fileno(): POLLIN}
    # Counted in ticks, so that a harness that was suspended does not blame the keeper.
    for _ in range(int((_KEEPER_PATIENCE_SECONDS + extra_seconds) / TICK_SECONDS)):
        if (yield wait):
            return
    raise SandboxError("the sandbox stopped answering. Check that the machine has memory to spare.")


class Worker:
    """One fresh process that has loaded the submitted code."""

    def __init__(self, sandbox: Sandbox, caps: Caps, module: str, seed: int, seconds_to_load: float) -> None:
        self._sandbox, self._caps = sandbox, caps
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self._channel = ours.detach()
        self._printed, printing = os.pipe()
        os.set_blocking(self._printed, False)
        with theirs:
            sandbox.order([theirs.fileno(), printing], do="start", module=module, seed=seed, seconds=seconds_to_load)
        os.close(printing)
        self._output = CappedOutput(OUTPUT_LIMIT, keep_end=False)
        self._wait = dict.fromkeys((self._channel, self._printed, sandbox.control.fileno()), POLLIN)
        self._allowance = f"{seconds_to_load:g} s for loading (controller.seconds_to_load)"
        self._silent_since: float | None = None

    def loaded(self) -> Steps[list[Any]]:
        """Wait for `get_controller()`, and return which methods its result has."""
        methods = yield from self._exchange(b"")
        return methods if isinstance(methods, list) else []

    def allow(self, seconds: float) -> None:
        self._sandbox.order(do="allow", seconds=seconds)
        self._allowance = f"{seconds:g} s (controller.seconds_per_episode)"

    def call(self, method: str, argument: Json) -> Steps[Json]:
        body = _encode((method, argument))
        return self._exchange(len(body).to_bytes(4) + body)

    def _exchange(self, unsent: bytes | memoryview) -> Steps[Json]:
        channel, received = self._channel, b""
        self._silent_since = None
        while True:
            try:
                if unsent:
                    sent = os.write(channel, unsent)
                    unsent = memoryview(unsent)[sent:] if sent < len(unsent) else b""
            except BlockingIOError:
                pass
            except ConnectionError:
                unsent = b""  # It may have said why before it went.
            ready = yield self._wait | {channel: POLLIN | POLLOUT} if unsent else self._wait
            if channel in ready:
                try:
                    if not (data := os.read(channel, 1 << 16)):
                        raise _Vanished
                    received += data
                except BlockingIOError:
                    pass
                except ConnectionError:
                    raise _Vanished from None
                if len(received) >= 4:
                    length = int.from_bytes(received[:4])
                    if length > LARGEST_ANSWER:
                        raise Fault("invalid_action", f"The answer is larger than {LARGEST_ANSWER >> 20} MB.")
                    if len(received) >= length + 4:
                        return _open(received)
            self._attend(ready)

    def _attend(self, ready: list[int]) -> None:
        """While no whole answer has come: take output, and tell the keeper how long we have waited."""
        if self._printed in ready:
            self._take_output()
        elif self._sandbox.control.fileno() in ready and self._channel not in ready:
            raise _Vanished
        now = time.monotonic()
        if self._silent_since is None:
            self._silent_since = now
        elif (silence := now - self._silent_since) >= TICK_SECONDS:
            self._silent_since = now
            # A longer gap means that we were held up ourselves.
            self._sandbox.order(do="silent", seconds=min(silence, 2 * TICK_SECONDS))

    def _take_output(self) -> bool:
        with suppress(BlockingIOError):
            if data := os.read(self._printed, 1 << 16):
                self._output.add(data)
                return True
            self._wait = {fd: events for fd, events in self._wait.items() if fd != self._printed}
        return False

    def finish(self, fault: Fault | None) -> Steps[Ending]:
        """End all its processes. A broken cap outranks whatever else seemed to have happened."""
        self._sandbox.order(do="finish")
        yield from _await_keeper(self._sandbox)
        report = self._sandbox.await_report()
        while self._take_output():
            pass
        if not report.clean:
            self._sandbox.close()
        return Ending(self._blame(report, fault), self._output.text(), report.cpu_seconds)

    def _blame(self, report: Report, fault: Fault | None) -> Fault | None:
        if report.verdict == "memory":
            return Fault("memory", f"It used more than {self._caps.memory_mb} MB (controller.memory_mb).")
        if report.verdict == "cpu":
            return Fault("timeout", f"It used more CPU time than its {self._allowance}.")
        if report.verdict == "idle":
            return Fault("timeout", f"It was asleep or stopped for far longer than its {self._allowance}.")
        if isinstance(fault, _Vanished):
            status = report.status
            how = (
                f"exited with status {status}"
                if status >= 0
                else f"was ended by a signal ({signal.strsignal(-status)})"
            )
            return Fault("crash", f"Its process {how} without answering.")
        return fault

    def close(self) -> None:
        os.close(self._channel)
        os.close(self._printed)


def _open(message: bytes) -> Json:
    kind = message[4:5]
    try:
        content = _decode(message[5:])
    except (ValueError, RecursionError) as error:
        raise Fault("invalid_action" if kind == RESULT else "crash", f"The answer cannot be read: {error}") from None
    if kind == RESULT:
        return content
    outcomes = {CRASH: "crash", OUT_OF_MEMORY: "memory", NOT_PLAIN: "invalid_action"}
    raise Fault(outcomes.get(kind, "crash"), str(content))
