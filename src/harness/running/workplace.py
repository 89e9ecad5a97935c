"""The framework's side of a session: the agent's task, its sandbox, and what serves it. No plugin sees this."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.running.task import Task
from harness.running.unattended import agent_policy
from harness.sandbox.command import Program
from harness.sandbox.policy import Backend
from harness.store.untrusted import reopen


class Workplace:
    def __init__(self, task: Task, backend: Backend, api_socket: Path, token: str) -> None:
        self.task, self.backend, self.api_socket, self.token = task, backend, api_socket, token
        self._policy = agent_policy(backend, task.settings.limits, task.workspace, api_socket, token, task.agent_access)
        self.services = ExitStack()
        """What must last as long as the agent does."""

    def grant(self, **fields: Any) -> None:
        """Set these fields of the `Policy` of every sandbox from now on."""
        self._policy = replace(self._policy, **fields)

    def start(
        self,
        argv: Sequence[str],
        stdin: bytes | None,
        environment: Mapping[str, str] | None,
        on_stdout: Callable[[bytes], None] | None,
    ) -> Program:
        for folder in filter(None, (self.task.workspace, self._policy.home)):
            reopen(folder)
        return Program(self.backend, self._policy, argv, stdin=stdin, environment=environment, on_stdout=on_stdout)

    def close(self) -> None:
        self.services.close()
