"""The policy_search protocol: its workspace and its commands."""

from collections.abc import Mapping
from pathlib import Path

from harness import (
    Command,
    Files,
    InputError,
    Json,
    PluginSettings,
    Protocol,
    Refusal,
    RunSettings,
    python_files,
    shell_writing,
)
from protocols.policy_search.feedback import feedback
from protocols.policy_search.prompt import write_prompt

_WORKSPACE = Path(__file__).parent / "workspace"


class PolicySearchSettings(PluginSettings):
    stop_when_solved: bool = False
    """End the task at a submission that solves all its episodes."""


class PolicySearch(Protocol[PolicySearchSettings]):
    """The agent writes a controller, which is scored on episodes that it has never seen."""

    settings_class = PolicySearchSettings

    @classmethod
    def check(cls, settings: PolicySearchSettings, run: RunSettings) -> None:
        if run.problem.lifecycle != "multi_instance":
            raise InputError(
                "policy_search scores fresh episodes, so it can't go on with one live game. "
                "Set problem.lifecycle=multi_instance."
            )

    def files(self) -> Files:
        return {**self.task.client_files(control=True), **python_files(_WORKSPACE)}

    def prompt(self) -> str:
        return write_prompt(self.task, self.settings.stop_when_solved)

    def reminder(self) -> str:
        submissions = len(self.task.submissions)
        state = f"Submissions so far: {submissions}." if submissions else "You have not submitted yet."
        leave = ", or end the task with ExitTask" if self.task.settings.controller.exit_task_enabled else ""
        return f"{state} Improve solution.py and run `python framework/control.py SubmitSolution`{leave}."

    def example_commands(self) -> list[str]:
        writes = [shell_writing({name: source}) for name, source in self.task.example_controller().items()]
        controls = [f"python framework/control.py {command}" for command in ("SubmitSolution", "ExitTask")]
        return ["python code_library/interactive_script_example.py", *writes, *controls]

    def commands(self) -> Mapping[str, Command]:
        self._stop_if_solved()  # A resume may have finished scoring the last submission.
        leave = {"ExitTask": self._exit_task} if self.task.settings.controller.exit_task_enabled else {}
        return {"SubmitSolution": self._submit_solution, **leave}

    def metrics(self) -> dict[str, Json]:
        return {"submissions": len(self.task.submissions)}

    def _submit_solution(self, arguments: dict[str, Json]) -> dict[str, Json]:
        if arguments:
            raise Refusal("SubmitSolution takes no arguments. It submits solution.py, at the top of the workspace.")
        score = self.task.submissions.submit()
        self._stop_if_solved()
        return {"submission": len(self.task.submissions) - 1, **feedback(self.task, score)}

    def _stop_if_solved(self) -> None:
        latest = self.task.submissions.latest
        if self.settings.stop_when_solved and latest and latest.summary["solve_rate"] == 1:
            self.task.stop("solved")

    def _exit_task(self, arguments: dict[str, Json]) -> dict[str, Json]:
        self.task.stop("agent_exit")
        return {"message": "The task has ended. There is nothing more to do."}
