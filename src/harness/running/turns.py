"""Lays out a task's workspace, and takes its agent through the turns."""

import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any, TypeVar

from harness import plugins
from harness.agent import Agent
from harness.backends.settings import ModelSettings
from harness.errors import Cancelled, InputError, PlayfieldError, ProviderError
from harness.protocol import Feature, Protocol
from harness.running.context import Run
from harness.running.session import Session, Stopped
from harness.running.task import Task
from harness.running.watch import watching
from harness.running.workplace import Workplace
from harness.store.files import write_whole
from harness.terminal import note

_FAILED_TURNS_IN_A_ROW, _FAILED_TURNS_IN_ALL = 3, 200
_GO_ON = "You were interrupted, through no fault of yours, and your processes may have ended. Go on where you were."
_BEFORE_RESUMING = {
    "stop_file": " Remove STOP from the run folder before you resume.",
    "walltime_limit": " If its deadline has passed, resume with limits.experiment_deadline_unix=null.",
}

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
        with closing(self._protocol):
            self._carry_out()

    def _carry_out(self) -> None:
        task = self._task
        prompt_file = task.workspace.parent / "prompt.md"
        if not task.history.has_begun:
            for name, content in _merged("file", (part.files() for part in self._parts)).items():
                (task.workspace / name).parent.mkdir(parents=True, exist_ok=True)
                (task.workspace / name).write_text(content, encoding="utf-8")
            prompt = "\n\n".join(filter(None, (part.prompt().strip() for part in self._parts))) + "\n"
            write_whole(prompt_file, prompt.encode())
        if task.settings.dry_run:
            return
        task.submissions.restore()
        if task.history.ending:
            self._run.folder.update_task(task.problem.task, stop_reason=task.history.ending)
        else:
            self._let_the_agent_work(prompt_file.read_text(encoding="utf-8"))
        if "metrics" not in self._run.folder.record["tasks"][task.problem.task]:
            metrics = _merged("metric", (part.metrics() for part in self._parts))
            task.record("metrics", values=metrics)
            self._run.folder.update_task(task.problem.task, metrics=metrics)
        self._protocol.finish()

    def _let_the_agent_work(self, prompt: str) -> None:
        task, budget = self._task, self._task.budget
        try:
            self._serve_agent(prompt)
        except Exception as error:
            budget.fail("loop_crash", str(error) or repr(error))
            if isinstance(error, PlayfieldError):  # However it stopped, a resume must not go straight to the final.
                budget.failure = budget.failure or str(error)
            raise
        finally:
            reason = budget.stop_reason()
            task.save_progress(stop_reason=reason)
            failure = {"failure": budget.failure} if budget.failure else {}
            task.record("stop", reason=reason, **budget.spent(), **failure)
        if self._run.cancel.is_set():
            raise Cancelled
        if budget.failure:
            raise PlayfieldError(budget.failure)
        if not budget.turns:
            advice = _BEFORE_RESUMING.get(reason or "", "")
            raise PlayfieldError(f"The agent was stopped before its first turn ({reason}).{advice}")
        note(f"{task.problem.task}: the agent stopped ({reason})")

    def _serve_agent(self, prompt: str) -> None:
        # Slow to import, and scoring alone needs no server.
        from harness.server.app import Api
        from harness.server.hosting import private_socket, serving

        task, token = self._task, secrets.token_urlsafe(24)
        commands = _merged("command", (part.commands() for part in self._parts))
        queries = _merged("query", (part.queries() for part in self._parts))
        environments = self._protocol.serves_environments
        api = Api(task.training, task.budget, token, commands, task.record, environments=environments, queries=queries)
        examples = self._protocol.example_commands
        settings = task.settings.agent
        with (
            closing(api),
            private_socket() as (listener, api_socket),
            serving(api.app, listener),
            closing(Workplace(task, self._run.agent_backend, api_socket, token)) as workplace,
            closing(plugins.load("agent", settings.name)(settings, Session(workplace, prompt, examples))) as agent,
        ):
            task.budget.start_clock()
            with watching(task):
                self._take_turns(agent, prompt)
        if api.breakdown:
            raise api.breakdown

    def _take_turns(self, agent: Agent[Any], prompt: str) -> None:
        task, budget = self._task, self._task.budget
        in_a_row = in_all = 0
        if self._run.shared_cap and isinstance(task.settings.agent, ModelSettings):
            budget.shared_cap = self._run.shared_cap.objection
        record = self._run.folder.record["tasks"][task.problem.task]
        if ending := record.get("ending"):
            budget.stop(ending)  # The interruption came between the protocol's word and the agent's stop.
        if record.get("stop_reason") in ("agent_api", "usage_limit"):
            budget.fail_if_spent_by_an_outage()
        message = self._with_budget(_GO_ON) if budget.tool_calls or budget.turns else prompt
        if not task.history.has_begun and budget.stop_reason() in ("solved", "real_action_limit"):
            budget.turns += 1  # The protocol's own first moves have ended the task.
        may_begin = budget.may_take_a_turn() and budget.may_ask_the_model()
        if may_begin and record.get("stop_reason"):
            task.save_progress(stop_reason=None)  # That was the interruption's.
        if task.history.has_begun and not may_begin:
            if time.time() >= (task.settings.limits.experiment_deadline_unix or float("inf")):
                budget.fail("walltime_limit", "its deadline has passed. Add limits.experiment_deadline_unix=null.")
            budget.turns += 1  # The turn that was interrupted was its last.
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
                # The turn was not the agent's to lose: it is taken again, and not counted.
                budget.turns -= 1
                has_worked = budget.tool_calls > calls_before
                in_a_row, in_all = 1 if has_worked else in_a_row + 1, in_all + 1
                message = self._with_budget(_GO_ON) if has_worked else message
                self._after_failure(error, in_a_row, in_all)
                if budget.stop_reason() and not budget.failure:
                    budget.turns += 1
                continue
            in_a_row = 0
            budget.idle_turns = 0 if budget.tool_calls > calls_before else budget.idle_turns + 1
            message = self._with_budget(self._protocol.reminder())

    def _after_failure(self, error: ProviderError, in_a_row: int, in_all: int) -> None:
        budget = self._task.budget
        if error.stop_reason:
            budget.fail(error.stop_reason, str(error))
        elif in_a_row == _FAILED_TURNS_IN_A_ROW:
            budget.fail("agent_api", f"the agent failed {in_a_row} turns in a row: {error}")
        elif in_all == _FAILED_TURNS_IN_ALL:
            budget.fail("agent_api", f"the agent failed {in_all} turns: {error}")
        else:
            with budget.clock.paused():
                time.sleep(in_a_row / 2)
            if budget.stop_reason() == "walltime_limit":
                budget.fail("agent_api", f"the agent's time ran out while it was failing: {error}")

    def _with_budget(self, message: str) -> str:
        left = self._task.budget.left_in_words()
        return f"{message}\n\nLeft: {left}." if left else message


def _merged(what: str, parts: Iterable[Mapping[str, T]]) -> dict[str, T]:
    merged: dict[str, T] = {}
    for part in parts:
        if clashes := merged.keys() & part.keys():
            raise InputError(
                f"a feature adds the {what} {min(clashes)!r}, which exists already. Leave the feature out."
            )
        merged |= part
    return merged
