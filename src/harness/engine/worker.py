"""The harness's side of a sandboxed worker. Nothing that the worker sends is trusted."""

import json
import os
import select
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from harness.engine.lanes import POLLIN, POLLOUT, TICK_SECONDS, Steps
from harness.errors import SandboxError
from harness.problem import Json
from harness.sandbox._inside.worker import CRASH, LARGEST_ANSWER, NOT_PLAIN, OUT_OF_MEMORY, RESULT
from harness.sandbox.output import CappedOutput
from harness.sandbox.policy import Backend, Caps, Policy
from harness.sandbox.sandbox import OPTIONS_VARIABLE, Report, Sandbox
from harness.store.snapshot import Snapshot

OUTPUT_LIMIT = 4 << 10
PENDING = object()
_SCORED = ("controller.memory_mb", "controller.seconds_to_load", "controller.seconds_per_episode")
_LONGEST_ERROR = 4000
_KEEPER_PATIENCE_SECONDS = 120

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.json.Decoder().decode


class Fault(Exception):
    """Something that the submitted code did wrong. It costs an episode, and never the run."""

    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message[-_LONGEST_ERROR:])
        self.outcome, self.message = outcome, message[-_LONGEST_ERROR:]


class _Vanished(Fault):
    """The worker closed its channel. Only the keeper's report can say why."""

    def __init__(self) -> None:
        super().__init__("crash", "")


@dataclass(frozen=True)
class Allowance:
    """What a worker may use. The times are CPU time."""

    memory_mb: int
    seconds_to_load: float
    seconds: float
    names: tuple[str, str, str]
    """The settings that these three come from, for messages."""


@dataclass(frozen=True)
class Ending:
    fault: Fault | None
    output: str
    cpu_seconds: float


class Station:
    """A sandbox that is kept warm for one controller, and forks a fresh worker on demand."""

    def __init__(
        self,
        backend: Backend,
        snapshot: Snapshot,
        caps: Caps,
        seconds_to_load: float,
        *,
        gpu: bool = False,
        options: Mapping[str, Json] | None = None,
        names: tuple[str, str, str] = _SCORED,
        readable: tuple[Path, ...] = (),
    ) -> None:
        self._names = names
        environment = {OPTIONS_VARIABLE: json.dumps(options or {})}
        self._backend = backend
        self._policy = Policy("controller", snapshot.folder, caps, gpu=gpu, environment=environment, readable=readable)
        self._snapshot, self._seconds_to_load = snapshot, seconds_to_load
        self._libraries = snapshot.libraries
        self._sandbox: Sandbox | None = None

    def new_worker(self, seed: int) -> Steps["Worker"]:
        if self._sandbox is None or self._sandbox.is_closed:
            warm = {"libraries": self._libraries, "sources": self._snapshot.sources}
            self._sandbox = Sandbox(self._backend, self._policy, warm)
            yield from _await_keeper(self._sandbox, self._seconds_to_load)
            self._sandbox.await_ready()
        return Worker(self._sandbox, self._policy.caps, self._snapshot.module, seed, self._seconds_to_load, self._names)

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
        if (yield wait) is not None:
            return
    raise SandboxError("the sandbox stopped answering. Check that the machine has memory to spare.")


class Worker:
    """One fresh process that has loaded the submitted code."""

    def __init__(
        self, sandbox: Sandbox, caps: Caps, module: str, seed: int, seconds_to_load: float, names: tuple[str, str, str]
    ) -> None:
        self._sandbox, self._caps, self._names = sandbox, caps, names
        (calls, self._calls), (self._answers, answers), (self._printed, printing) = os.pipe(), os.pipe(), os.pipe()
        sandbox.order([calls, answers, printing], do="start", module=module, seed=seed, seconds=seconds_to_load)
        for theirs in (calls, answers, printing):
            os.close(theirs)
        for ours in (self._calls, self._answers, self._printed):
            os.set_blocking(ours, False)
        self._output = CappedOutput(OUTPUT_LIMIT, keep_end=False)
        self.wait = {self._answers: POLLIN}
        self._unsent = self._received = b""
        self._allowance = f"{seconds_to_load:g} s for loading ({names[1]})"
        self._silent_since: float | None = None

    def loaded(self) -> Steps[list[Any]]:
        """Wait for `get_controller()`, and return which methods its result has."""
        methods = yield from self._await_answer()
        return methods if isinstance(methods, list) else []

    def allow(self, seconds: float) -> None:
        self._sandbox.order(do="allow", seconds=seconds)
        self._allowance = f"{seconds:g} s ({self._names[2]})"

    def call(self, method: str, argument: Json) -> Steps[Json]:
        self.ask(method, argument)
        return self._await_answer()

    def ask(self, method: str, argument: Json) -> None:
        """With `answer`, the two halves of `call`, for a loop that can't afford a generator a step."""
        body = _encode((method, argument))
        self._silent_since = None
        self._send(len(body).to_bytes(4) + body)

    def answer(self, ready: int | None) -> Json:
        """Take what a `yield` of `wait` gave. Return the answer, or `PENDING`."""
        if ready == self._answers:
            try:
                if not (data := os.read(self._answers, 1 << 16)):
                    raise _Vanished
            except BlockingIOError:
                data = b""
            message = self._received + data
            length = int.from_bytes(message[:4])
            if len(message) >= length + 4:
                self._received = b""
                return _open(message)
            if length > LARGEST_ANSWER:
                raise Fault("invalid_action", f"The answer is larger than {LARGEST_ANSWER >> 20} MB.")
            self._received = message
        elif ready == self._calls:
            self._send(self._unsent)
        self._attend(ready)
        return PENDING

    def _await_answer(self) -> Steps[Json]:
        while (answer := self.answer((yield self.wait))) is PENDING:
            pass
        return answer

    def _send(self, message: bytes) -> None:
        try:
            sent = os.write(self._calls, message)
        except BlockingIOError:
            sent = 0
        except BrokenPipeError:
            sent = len(message)  # It may have said why before it went.
        if sent < len(message) or self._unsent:
            self._unsent = message[sent:]
            self._watch(self._calls, POLLOUT if self._unsent else 0)

    def _watch(self, descriptor: int, events: int) -> None:
        self.wait = {fd: mask for fd, mask in (self.wait | {descriptor: events}).items() if mask}

    def _attend(self, ready: int | None) -> None:
        """While no whole answer has come: take output, and tell the keeper how long we have waited."""
        if ready == self._printed:
            self._take_output()
        elif ready is None and self._take_output():
            # Only a worker that prints is watched for it, as each descriptor makes every step dearer.
            self._watch(self._printed, POLLIN)
        now = time.monotonic()
        if self._silent_since is None:
            self._silent_since = now
        elif (silence := now - self._silent_since) >= TICK_SECONDS:
            self._silent_since = now
            control = self._sandbox.control.fileno()
            if _is_readable(control) and not _is_readable(self._answers):
                raise _Vanished  # The keeper has gone, and nobody is keeping time.
            # A longer gap means that we were held up ourselves.
            self._sandbox.order(do="silent", seconds=min(silence, 2 * TICK_SECONDS))

    def _take_output(self) -> bool:
        with suppress(BlockingIOError):
            if data := os.read(self._printed, 1 << 16):
                self._output.add(data)
                return True
            self._watch(self._printed, 0)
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
            return Fault("memory", f"It used more than {self._caps.memory_mb} MB ({self._names[0]}).")
        if report.verdict == "processes":
            return Fault(
                "crash", f"It ran over {self._caps.processes} processes and threads (controller.max_processes)."
            )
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
        for descriptor in (self._calls, self._answers, self._printed):
            os.close(descriptor)


def _is_readable(descriptor: int) -> bool:
    poller = select.poll()
    poller.register(descriptor, POLLIN)
    return bool(poller.poll(0))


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
