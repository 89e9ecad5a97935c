"""Lays out a task's workspace, and takes its agent through the turns."""

import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, TypeVar

from harness import plugins
from harness.agent import Agent
from harness.errors import Cancelled, InputError, PlayfieldError, ProviderError
from harness.protocol import Feature, Protocol
from harness.running.context import Run
from harness.running.session import Session, Stopped
from harness.running.task import Task
from harness.terminal import note

_FAILED_TURNS_IN_A_ROW = 3

T = TypeVar("T")


class AgentRun:
    def __init__(self, run: Run, task: Task) -> None:
        self._run, self._task = run, task
        settings = run.settings
        self._protocol: Protocol[Any] = plugins.load("protocol", settings.protocol.name)(settings.protocol, task)
        features: list[Feature[Any]] = [
            plugins.load("feature", name)(options, task) for name, options in settings.features.items()
        ]
        self._parts: list[Protocol[Any] | Feature[Any]] = [self._protocol, *features]

    def carry_out(self) -> None:
        task = self._task
        for name, content in _merged("file", (part.files() for part in self._parts)).items():
            (task.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (task.workspace / name).write_text(content, encoding="utf-8")
        prompt = "\n\n".join(filter(None, (part.prompt().strip() for part in self._parts))) + "\n"
        (task.workspace.parent / "prompt.md").write_text(prompt, encoding="utf-8")
        if task.settings.dry_run:
            return
        try:
            self._serve_agent(prompt)
        except Exception:
            task.budget.stop("loop_crash")
            raise
        finally:
            reason, spent = task.budget.stop_reason(), task.budget.spent()
            task.record("stop", reason=reason, **spent)
            self._run.folder.update_task(task.problem.task, stop_reason=reason, spent=spent)
        if self._run.cancel.is_set():
            raise Cancelled
        if not task.budget.turns:
            raise PlayfieldError(f"The agent was stopped before its first turn ({reason}).")
        note(f"{task.problem.task}: the agent stopped ({reason})")
        metrics = _merged("metric", (part.metrics() for part in self._parts))
        task.record("metrics", values=metrics)
        self._run.folder.update_task(task.problem.task, metrics=metrics)
        self._protocol.finish()

    def _serve_agent(self, prompt: str) -> None:
        # Slow to import, and scoring alone needs no server.
        from harness.server.app import Api
        from harness.server.hosting import private_socket, serving

        task, token = self._task, secrets.token_urlsafe(24)
        commands = _merged("command", (part.commands() for part in self._parts))
        api = Api(
            task.training, task.budget, token, commands, task.record, environments=self._protocol.serves_environments
        )
        with closing(api), private_socket() as (listener, api_socket), serving(api.app, listener):
            settings = task.settings.agent
            session = Session(task, self._run.backend, api_socket, token)
            with closing(plugins.load("agent", settings.name)(settings, session)) as agent:
                self._take_turns(agent, prompt)
        if api.breakdown:
            raise api.breakdown

    def _take_turns(self, agent: Agent[Any], prompt: str) -> None:
        task, budget = self._task, self._task.budget
        failures, message = 0, prompt
        budget.start_clock()
        while budget.may_take_a_turn():
            budget.turns += 1
            calls_before = budget.tool_calls
            note(f"{task.problem.task}: turn {budget.turns}")
            task.record("message", role="user", turn=budget.turns, text=message)
            try:
                if not agent.turn(message):
                    budget.stop(budget.stop_reason() or "agent_done")
            except Stopped:
                return
            except ProviderError as error:
                task.record("error", message=str(error))
                # The turn was not the agent's to lose: it is sent again, and not counted.
                budget.turns -= 1
                if (failures := failures + 1) == _FAILED_TURNS_IN_A_ROW:
                    budget.stop("agent_api")
                    raise PlayfieldError(f"the agent failed {failures} turns in a row: {error}") from error
                time.sleep(failures / 2)
                if budget.stop_reason() == "walltime_limit":
                    raise PlayfieldError(f"the agent's time ran out while it was failing: {error}") from error
                continue
            failures = 0
            budget.idle_turns = 0 if budget.tool_calls > calls_before else budget.idle_turns + 1
            left = ", ".join(f"{amount} {name.replace('_', ' ')}" for name, amount in budget.left().items())
            message = self._protocol.reminder() + (f"\n\nLeft: {left}." if left else "")


def _merged(what: str, parts: Iterable[Mapping[str, T]]) -> dict[str, T]:
    merged: dict[str, T] = {}
    for part in parts:
        if clashes := merged.keys() & part.keys():
            raise InputError(
                f"a feature adds the {what} {min(clashes)!r}, which exists already. Leave the feature out."
            )
        merged |= part
    return merged
