"""What an agent plugin works with: a sandbox on the workspace, the transcript and the budget."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.problem import Files, Json
from harness.running.workplace import Workplace
from harness.sandbox.command import Completed
from harness.terminal import note

# The command is read before it is run, so that it may be of any length and still has no input.
_BASH = ["bash", "-c", 'eval "exec </dev/null; $(cat)"']


class Stopped(BaseException):
    """Ends the agent's turn when its task has ended. Not an `Exception`, so that no retry swallows it."""


class Session:
    def __init__(self, workplace: Workplace, prompt: str, examples: Callable[[], list[str]]) -> None:
        self._workplace, self._examples = workplace, examples
        self._task = task = workplace.task
        self.task_name, self.prompt = task.problem.task, prompt
        self.run_settings, self.workspace = task.settings, task.workspace
        self.api_socket, self.api_token = workplace.api_socket, workplace.token
        self.calls_finished_before = len(task.history.finished_calls)
        """After a resume: the tool calls that ran to their end, or far enough to submit or to complete a command."""

    @property
    def state_folder(self) -> Path:
        """The agent's own folder in the run's. What is kept there is found again after `playfield resume`."""
        self._task.state_folder.mkdir(exist_ok=True)
        return self._task.state_folder

    def describe(self, **facts: Json) -> None:
        """Add to what `run.json` says about the agent."""
        self._task.describe_agent(facts)

    def spent(self) -> dict[str, Any]:
        """What has been used, before an interruption too."""
        return self._task.budget.spent()

    def left(self) -> dict[str, float]:
        """What remains of each limit that is set."""
        return self._task.budget.left()

    def stop_reason(self) -> str | None:
        """Why the task has ended, if it has."""
        return self._task.budget.stop_reason()

    def stop(self, reason: str) -> None:
        """End the agent's work, and say why."""
        self._task.budget.stop(reason)

    def count_actions(self, count: int) -> None:
        """Charge steps that a trainer played itself to `limits.max_actions_per_task`."""
        self._task.budget.actions += count

    def record(self, kind: str, /, **fields: Json) -> None:
        """Append to the transcript: a message, reasoning, a tool's result, usage or a metric."""
        self._task.record(kind, **fields)

    def example_controller(self) -> Files:
        """The problem's example controller. Asking for it marks the run's scores."""
        return self._task.example_controller()

    def example_commands(self) -> list[str]:
        """The protocol's way to play the task with the problem's examples. Asking for it marks the run's scores."""
        return self._examples()

    def training_starts(self, count: int, draw: int | None = None) -> list[Json]:
        """Starts from `train`, with replacement. The same `draw` gives the same ones again."""
        return self._task.training.starts(count, draw)

    def count_tool_call(self, name: str, arguments: Json, *, is_made: bool = False) -> int:
        """Record a tool call and return its number. Past a limit, the turn ends here instead.

        `is_made` is for a program's report, which can come after the call has run.
        """
        budget = self._task.budget
        if not budget.spend_tool_call(is_made=is_made):
            raise Stopped
        self.record("tool_call", id=budget.tool_calls, name=name, input=arguments)
        return budget.tool_calls

    def launch(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes = b"",
        environment: Mapping[str, str] | None = None,
        on_stdout: Callable[[bytes], None] | None = None,
        seconds: float | None = None,
    ) -> Completed:
        """Run a program in a fresh sandbox on the workspace, one at a time, until it, `seconds` or the task ends.

        Nothing that it started is left afterwards. `on_stdout` is given its output as it comes.
        """
        budget = self._task.budget
        with closing(self._workplace.start(argv, stdin, environment, on_stdout)) as program:
            deadline = budget.clock.seconds + (seconds or float("inf"))
            completed = program.follow(lambda: budget.must_kill() or budget.clock.seconds >= deadline)
        assert completed is not None
        timed_out = completed.ended_by == "stop" and not budget.must_kill()
        return replace(completed, ended_by="timeout") if timed_out else completed

    def shell(self, command: str, seconds: float | None = None) -> Completed:
        """Run a bash script of any length as one tool call, with nothing on its standard input."""
        number = self.count_tool_call("shell", {"command": command})
        result = self.launch(_BASH, stdin=command.encode(errors="replace"), seconds=seconds)
        self.record("tool_result", id=number, status=result.status, output=result.output, ended_by=result.ended_by)
        if result.status:
            last_line = result.output.strip().rpartition("\n")[2][:200]
            endings = {"memory": "was over limits.agent_memory_mb", "stop": "was stopped", "timeout": "timed out"}
            why = endings.get(result.ended_by or "", f"ended with status {result.status}: {last_line}")
            note(f"{self.task_name}: tool call {number} {why}")
        return result


def workplace_of(session: Session) -> Workplace:
    """For the core's own base classes of agents."""
    return session._workplace
