"""Runs one program in a sandbox of its own."""

import os
import select
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from harness.sandbox.output import CappedOutput
from harness.sandbox.policy import Backend, Policy
from harness.sandbox.sandbox import Sandbox

OUTPUT_LIMIT = 32 << 10
_POLL_MILLISECONDS = 50


@dataclass(frozen=True)
class Completed:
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
        """Without `stdin`, its input stays open for `send`."""
        self._output = CappedOutput(OUTPUT_LIMIT, keep_end=True)
        self._sinks: dict[int, Callable[[bytes], None]] = {}
        self._unsent, self._stopped, self._caps = b"", False, policy.caps
        with ExitStack() as cleanup, ExitStack() as theirs:
            self._sandbox = sandbox = cleanup.enter_context(Sandbox(backend, policy))
            sandbox.await_ready()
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
            variables = {"PYTHONPATH": search_path, **(environment or {})}
            sandbox.order([source, ends[0], ends[-1]], do="start", argv=argv, environment=variables)
            self._cleanup = cleanup.pop_all()

    def send(self, data: bytes) -> None:
        """It is written during `follow`."""
        self._unsent += data

    def follow(self, should_stop: Callable[[], bool], until: Callable[[], bool] = lambda: False) -> Completed | None:
        """Pass output on until the program has ended, with all that it started; or, if sooner, `until` holds."""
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
