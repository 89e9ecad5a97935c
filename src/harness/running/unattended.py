"""Runs an agent's program after the agent has gone: in a fresh sandbox, with an API and a budget of its own."""

import errno
import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.errors import Cancelled, PlayfieldError
from harness.protocol import Command
from harness.running.budget import Budget
from harness.running.context import Run
from harness.running.training import Training
from harness.sandbox.choice import gpus_inside
from harness.sandbox.command import Completed, run_command
from harness.sandbox.policy import Backend, Caps, Policy
from harness.sandbox.sandbox import TOKEN_VARIABLE
from harness.settings import Limits
from harness.store.disk import require_room
from harness.store.untrusted import reopen

_NEARLY_FULL = 128 << 20


@dataclass(frozen=True)
class Access:
    """What a protocol gives a sandbox, beyond its folder and the API."""

    readable: tuple[Path, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    gpu: bool = False


def agent_policy(backend: Backend, limits: Limits, folder: Path, socket: Path, token: str, access: Access) -> Policy:
    if access.gpu and backend.name:  # A GPU that can't be opened must not pass for the agent's failure.
        gpus_inside(backend)
    caps = Caps(limits.agent_memory_mb, limits.agent_max_processes, limits.agent_max_file_mb)
    environment = {**access.environment, TOKEN_VARIABLE: token}
    return Policy("agent", folder, caps, socket, gpu=access.gpu, environment=environment, readable=access.readable)


@dataclass(frozen=True)
class Unattended:
    argv: Sequence[str]
    folder: Path
    """The only one that it can write to."""
    seconds: float
    access: Access = Access()
    commands: Mapping[str, Command] = field(default_factory=dict)
    queries: Mapping[str, Command] = field(default_factory=dict)
    on_output: Callable[[bytes], None] | None = None
    on_seconds: Callable[[float], None] = lambda seconds: None
    """Told the time that it has used, many times a second."""


def _written_at(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None


def run_unattended(run: Run, training: Training, program: Unattended) -> Completed:
    """`ended_by` is `timeout`, `stop_file`, `memory` or None. An end that is not the program's doing raises."""
    from harness.server.app import Api  # Slow to import.
    from harness.server.hosting import private_socket, serving

    budget = Budget(Limits(max_seconds_per_task=program.seconds), None, run.cancel)
    # The STOP file that ended the agent's work must not end this too.
    stop_file = run.folder.path / "STOP"
    stop_before, least_room = _written_at(stop_file), shutil.disk_usage(program.folder).free
    token = secrets.token_urlsafe(24)
    api = Api(training, budget, token, program.commands, lambda *event, **fields: None, queries=program.queries)

    def must_end() -> bool:
        nonlocal least_room
        least_room = min(least_room, shutil.disk_usage(program.folder).free)
        program.on_seconds(budget.clock.seconds)
        if _written_at(stop_file) not in (None, stop_before):
            budget.stop("stop_file", gently=True)
        return budget.must_kill()

    reopen(program.folder)
    with closing(api), private_socket() as (listener, api_socket), serving(api.app, listener):
        policy = agent_policy(run.backend, run.settings.limits, program.folder, api_socket, token, program.access)
        budget.start_clock()
        done = run_command(run.backend, policy, program.argv, on_stdout=program.on_output, should_stop=must_end)
    if run.cancel.is_set():
        raise Cancelled
    if api.breakdown:
        raise PlayfieldError(f"the framework broke down while it served the program: {api.breakdown}")
    # A program that failed on a full disk is not at fault, even if it cleared up before it ended.
    require_room(program.folder)
    if done.status and not done.ended_by and least_room < _NEARLY_FULL:
        raise OSError(errno.ENOSPC, "No space left on device", str(program.folder))
    if done.ended_by == "stop":
        return replace(done, ended_by="stop_file" if budget.stop_reason() == "stop_file" else "timeout")
    return done
