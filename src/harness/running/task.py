"""One task of a run, as a protocol or a feature sees it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from importlib.resources import files
from typing import Any

from harness.engine.episode import Episode
from harness.problem import Files, Json, Problem
from harness.running.budget import Budget
from harness.running.code import Code, load_code, read_code, store_code
from harness.running.context import Run
from harness.running.history import read_history
from harness.running.scoring import Scorer
from harness.running.submissions import Submissions
from harness.running.training import Training
from harness.running.unattended import Access, Unattended, run_unattended
from harness.sandbox.command import Completed
from harness.settings import step_limit
from harness.splits.splitting import EpisodeLists, Splits
from harness.store.concealment import Concealer
from harness.store.disk import require_room
from harness.store.events import EventLog
from harness.store.files import Damaged
from harness.store.untrusted import UntrustedFolder, reopen
from harness.tutoring import Lessons

_CLIENT = {
    "observation.py": "harness.sandbox._inside",
    "connection.py": "harness.server.client",
    "layout.py": "harness.server.client",
    "make_env.py": "harness.server.client",
}


class Task:
    def __init__(self, run: Run, problem: Problem[Any], splits: Splits) -> None:
        self._run, self._splits = run, splits
        self.settings, self.problem = run.settings, problem
        folder = run.folder.path / problem.task
        self.workspace = folder / "workspace"
        self.state_folder, self.protocol_folder = folder / "agent", folder / "protocol"
        self.running_tool_calls: set[int] = set()
        """The numbers of those that have no result yet."""
        self.history = history = read_history(folder / "events.jsonl", run.folder.record["tasks"][problem.task])
        # Once the agent has stopped and something is frozen, the final can do without it.
        if history.has_begun and not (history.ending and history.frozen) and not self.workspace.is_dir():
            raise Damaged(f"{self.workspace} is gone, and the agent's work with it. Put it back, or start a new run.")
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.concealer = Concealer()
        self._events = EventLog(folder / "events.jsonl", self.concealer.in_data)
        self.on_event: Callable[[str, dict[str, Any]], None] = lambda kind, fields: None
        self.training = Training(problem, splits, run.settings, self._events.record, history)
        self._scorer = Scorer(run, problem, splits, self.training)
        self.budget = Budget(run.settings.limits, run.folder.path / "STOP", run.cancel, history.spent)
        self.submissions = Submissions(
            folder, run.settings.controller, self._scorer, self._events, history.frozen, self.concealer, self.budget
        )
        self.step_limit = step_limit(problem.max_steps, run.settings, scored=True)
        """The length of a scored episode."""
        self.agent_access = Access()
        """What the agent's sandbox gets besides. A protocol sets it when it is made."""

    def record(self, kind: str, /, **fields: Json) -> None:
        """Append an event to `events.jsonl`."""
        if kind == "tool_result":
            require_room(self.workspace.parent)
            fields |= {"cut_short": True} if self.budget.is_interrupted() else {}
        self._events.record(kind, **fields)
        if kind in ("tool_call", "tool_result"):
            running = self.running_tool_calls
            self.running_tool_calls = running | {fields["id"]} if kind == "tool_call" else running - {fields["id"]}
        self.on_event(kind, self.concealer.in_data(fields))

    def save_progress(self, **fields: Json) -> None:
        spent, training = self.budget.spent(), self.training.progress()
        self._run.folder.update_task(self.problem.task, spent=spent, training=training, **fields)

    def describe_agent(self, facts: dict[str, Json]) -> None:
        known = self._run.folder.record["tasks"][self.problem.task].get("agent", {})
        for name in ("version", "provider"):  # A resumed run may have another.
            if name in known and facts.get(name, known[name]) != known[name]:
                facts = facts | {f"earlier_{name}s": [*known.get(f"earlier_{name}s", []), known[name]]}
        self._run.folder.update_task(self.problem.task, agent=known | facts)

    def stop(self, reason: str) -> None:
        """End the agent's work. The command that asks for this still gets its reply."""
        self.budget.stop(reason, gently=True)
        if self.budget.stop_reason() == reason:
            self._run.folder.update_task(self.problem.task, ending=reason)

    def training_episode(self, seed: int | None = None) -> Episode:
        """A new game on a `train` start: the one that a seed names, or else the run's next."""
        return self.training.episode(seed)

    def rebuilt_episode(self, start: Json, noise_seed: int, actions: Sequence[Json] = ()) -> Episode:
        """An episode that was served or scored earlier, played again as far as these actions go."""
        limit = step_limit(self.problem.max_steps, self.settings, scored=False)
        episode = Episode(self.problem, start, noise_seed, limit, 0)
        for action in actions:
            episode.step(action)
        return episode

    @cached_property
    def has_one_start(self) -> bool:
        """If so, nothing can be held out."""
        return not self._splits.is_held_out("test") and len([*EpisodeLists(self._splits, "test").take(2, 0)]) == 1

    def lessons(self) -> Lessons:
        """Demonstrations and games on `train`. The boards that it shows are kept in `protocol/boards.jsonl`."""
        self.protocol_folder.mkdir(exist_ok=True)
        limit, record = step_limit(self.problem.max_steps, self.settings, scored=False), "boards.jsonl"
        return Lessons(self.problem, self.training.starts, limit, self.settings.seed, self.protocol_folder / record)

    def run_unattended(self, program: Unattended) -> Completed:
        """Run an agent's program in a fresh sandbox, with the API for `train` and no agent."""
        return run_unattended(self._run, self.training, program)

    def open_workspace(self) -> UntrustedFolder:
        reopen(self.workspace)
        self.concealer.in_folder(self.workspace)
        return UntrustedFolder(self.workspace)

    def read_code(self, entries: Sequence[str], also_in: str = "") -> dict[str, bytes]:
        """Python files of the workspace, with those that they import. May raise `Refusal`."""
        self.concealer.in_folder(self.workspace)
        return read_code(self.workspace, entries, also_in)

    def store_code(self, files: Mapping[str, bytes]) -> Code:
        return store_code(self._run, self.protocol_folder / "code", files)

    def load_code(self, name: str) -> Code:
        return load_code(self._run, self.protocol_folder / "code", name)

    def client_files(self, *, control: bool = False) -> Files:
        """The workspace's `framework` package: the API's client and the problem's helpers.

        `control` adds `control.py`, which runs any command and prints its reply.
        """
        wanted = _CLIENT | ({"control.py": "harness.server.client"} if control else {})
        sources = {name: (files(package) / name).read_text() for name, package in wanted.items()}
        sources |= {"__init__.py": "", **self.problem.helper_files()}
        return {f"framework/{name}": source for name, source in sources.items()}

    def example_controller(self) -> Files:
        """The problem's example, for handing to the agent. Asking for it marks the run's scores."""
        return self.as_example(self.problem.example_controller())

    def example_world_model(self) -> Files:
        """Likewise."""
        return self.as_example(self.problem.example_world_model())

    def as_example(self, example: Files) -> Files:
        """Likewise, for files of the protocol's own that give the answer away."""
        if example:
            self._scorer.example_given = True
            self._run.folder.update_task(self.problem.task, example_given=True)
        return example
