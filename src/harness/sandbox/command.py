"""Runs one program in a sandbox of its own."""

import os
import select
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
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
    """`memory` or `stop`, if it did not end by itself."""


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
    """Return when the program has ended, and with it everything that it started.

    `on_stdout` takes standard output as it comes; only standard error is then kept.
    """
    output = CappedOutput(OUTPUT_LIMIT, keep_end=True)
    with Sandbox(backend, policy) as sandbox, ExitStack() as pipes:
        sandbox.await_ready()
        source = pipes.enter_context(open(os.memfd_create("stdin"), "w+b"))
        source.write(stdin)
        source.seek(0)
        sinks: dict[int, Callable[[bytes], None]] = {}
        ends = []
        for sink in (on_stdout, output.add) if on_stdout else (output.add,):
            reading, writing = os.pipe()
            os.fchmod(writing, 0o622)  # Lets a sandbox that runs as another user open /dev/stdout.
            pipes.callback(os.close, reading)
            sinks[reading] = sink
            ends.append(writing)
        search_path = os.pathsep.join(filter(None, [sandbox.launch.folder, sandbox.environment.get("PYTHONPATH")]))
        variables = {"PYTHONPATH": search_path, **(environment or {})}
        sandbox.order([source.fileno(), ends[0], ends[-1]], do="start", argv=argv, environment=variables)
        for writing in ends:
            os.close(writing)
        stopped = _pump(sandbox, sinks, should_stop)
        report = sandbox.await_report()
    return Completed(report.status, output.text(), report.verdict or ("stop" if stopped else None))


def _pump(sandbox: Sandbox, sinks: dict[int, Callable[[bytes], None]], should_stop: Callable[[], bool]) -> bool:
    """Pass output on until the keeper has a report. Return whether the program had to be stopped."""
    poller = select.poll()
    for descriptor in (*sinks, sandbox.control.fileno()):
        poller.register(descriptor, select.POLLIN)
    stopped = False
    while (ready := [descriptor for descriptor, _ in poller.poll(_POLL_MILLISECONDS)]) != [sandbox.control.fileno()]:
        for descriptor in sinks.keys() & ready:
            if data := os.read(descriptor, 1 << 16):
                sinks[descriptor](data)
            else:
                poller.unregister(descriptor)
        if not stopped and should_stop():
            stopped = True
            sandbox.order(do="finish")
    return stopped
