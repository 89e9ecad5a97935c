"""One task of a run: `TaskState` is what the runner keeps of it, and `Task` is what a protocol may do with it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from importlib.resources import files
from typing import Any

import msgspec

from harness.budget import Budget, StopReason
from harness.engine.episode import Episode
from harness.engine.train_split import TrainSplit
from harness.problem import Files, Json, Problem
from harness.runner.code import Code, load_code, read_code, store_code
from harness.runner.context import Run
from harness.runner.history import read_history
from harness.runner.scoring import Scorer
from harness.runner.submissions import Submissions
from harness.runner.unattended import Access, Unattended, run_unattended
from harness.sandbox.sandbox import Completed
from harness.settings import step_limit
from harness.splits.splits import EpisodeLists, Splits
from harness.store.events import EventLog
from harness.store.redact import Redactor
from harness.store.schema import Spent, TaskRecord, TrainingProgress
from harness.tutoring import Lessons
from harness.util.files import Damaged, require_room
from harness.util.untrusted import UntrustedFolder, reopen

_LONGEST_MODEL_NAME, _MOST_MODELS = 200, 16
_SECONDS_BETWEEN_SAVES = 3
_CLIENT = {
    "observation.py": "harness.sandbox._inside",
    "connection.py": "harness.server.client",
    "layout.py": "harness.server.client",
    "make_env.py": "harness.server.client",
    "vector_env.py": "harness.server.client",
}


class TaskState:
    """Holds a task's log, budget, training split and submissions, and writes its part of `run.json`.

    It is made anew for a resume, from what the task's folder holds. Plugins never see it.
    """

    def __init__(self, run: Run, problem: Problem[Any], splits: Splits) -> None:
        self.run, self.problem, self.splits = run, problem, splits
        self.name, self.settings = problem.task, run.settings
        self.folder = folder = run.folder.path / self.name
        self.workspace, self.state_folder = folder / "workspace", folder / "agent"
        self.history = history = read_history(folder / "events.jsonl", self.stored)
        # Once the agent's work is over and a controller is frozen, the final can do without the workspace.
        if history.has_begun and not (history.has_ended and history.frozen) and not self.workspace.is_dir():
            raise Damaged(f"{self.workspace} is gone, and the agent's work with it. Put it back, or start a new run.")
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.redactor = Redactor()
        self._events = EventLog(folder / "events.jsonl", self.redactor.in_data)
        self.on_event: Callable[[str, dict[str, Any]], None] = lambda kind, fields: None
        self.running_tool_calls: set[int] = set()
        self.agent_access = Access()
        self.training = TrainSplit(
            problem, splits, run.settings, self._events.record, history.episodes_served, history.draws, history.explored
        )
        self._scorer = Scorer(run, problem, splits, self.training)
        self.budget = Budget(run.settings.limits, run.folder.path / "STOP", run.cancel, history.spent)
        self.submissions = Submissions(
            folder, run.settings.controller, self._scorer, self._events, history, self.redactor, self.budget
        )

    @property
    def stored(self) -> TaskRecord:
        """The task's record in `run.json`."""
        return self.run.folder.record.tasks[self.name]

    def update(self, **fields: Any) -> None:
        """Set fields of the task's record, and write `run.json`."""
        self.run.folder.update_task(self.name, **fields)

    def save_progress(self, **fields: Any) -> None:
        """Write to `run.json` what the agent has spent and how far training has come, with any other fields."""
        self.update(spent=Spent(**self.budget.spent()), training=TrainingProgress(**self.training.progress()), **fields)

    def save_play(self) -> None:
        """Write to `run.json` what has been played since the agent stopped, and leave its time as it was then."""
        if spent := self.stored.spent:
            played: dict[str, Any] = self.budget.play.spent()
            self.update(spent=msgspec.structs.replace(spent, **played))

    def record(self, kind: str, /, **fields: Json) -> None:
        """Append an event to `events.jsonl`."""
        if kind == "tool_result":
            require_room(self.folder)
            fields |= {"cut_short": True} if self.budget.is_interrupted() else {}
        self._events.record(kind, **fields)
        if kind in ("tool_call", "tool_result"):
            running = self.running_tool_calls  # Replaced and not changed, since other threads read it.
            self.running_tool_calls = running | {fields["id"]} if kind == "tool_call" else running - {fields["id"]}
        self.on_event(kind, self.redactor.in_data(fields))

    def record_stop(self) -> StopReason | None:
        """Write why the agent stopped to `run.json` and to the log, and return the reason."""
        budget = self.budget
        reason = budget.poll()
        text = str(reason) if reason else None
        self.save_progress(stop_reason=text)
        self.record("stop", reason=text, **budget.spent(), **({"failure": budget.failure} if budget.failure else {}))
        return reason

    def describe_agent(self, facts: dict[str, Json]) -> None:
        """Add to what `run.json` says about the agent."""
        known = self.stored.agent or {}
        for name in ("version", "provider", "input_sha256"):  # A resumed run may have another.
            if name in known and facts.get(name, known[name]) != known[name]:
                facts = facts | {f"earlier_{name}s": [*known.get(f"earlier_{name}s", []), known[name]]}
        self.update(agent=known | facts)

    def note_model(self, model: str, server: str) -> None:
        """Record a model that has answered the agent, and its server. The task's score is filed under them."""
        known = self.stored.agent or {}
        for name, value in (("models", model[:_LONGEST_MODEL_NAME]), ("servers", server)):
            if value not in (seen := known.get(name, [])) and len(seen) < _MOST_MODELS:
                self.describe_agent({name: [*seen, value]})

    def as_example(self, example: Files) -> Files:
        """Return the files. Unless there are none, mark the task's scores as `example_given`."""
        if example:
            self._scorer.example_given = True
            self.update(example_given=True)
        return example


class Task:
    """One task of a run, as a protocol or a feature works with it."""

    def __init__(self, state: TaskState) -> None:
        self._state = state
        self.settings = state.settings
        """The settings of the whole run."""
        self.problem = state.problem
        """The problem, made for this task."""
        self.workspace = state.workspace
        """The folder that the agent works in. Read it through `open_workspace` or `read_code`."""
        self.protocol_folder = state.folder / "protocol"
        """The protocol's own folder, which it must make. The agent can't see it, and a resume finds it again."""
        self.step_limit = step_limit(state.problem.max_steps, state.settings, scored=True)
        """The most steps that a scored episode may take."""
        self.budget = state.budget
        """What the agent has spent. Its `left()` gives what remains of each limit."""
        self.submissions = state.submissions
        """Freezes and scores controllers. Its length is the number of submissions so far."""

    def record(self, kind: str, /, **fields: Json) -> None:
        """Append an event of this type to `events.jsonl`."""
        self._state.record(kind, **fields)

    def stop(self, reason: str) -> None:
        """End the agent's work, with a `StopReason` or a string of your own. The running command still replies."""
        self.budget.stop(reason, gently=True)
        if self.budget.stop_reason() == reason:
            self._state.update(ending=str(reason))  # So that the stop outlasts a kill before the agent has exited.

    @property
    def running_tool_calls(self) -> set[int]:
        """The numbers of the agent's tool calls that have no result yet."""
        return self._state.running_tool_calls

    @property
    def agent_access(self) -> Access:
        """What the agent's sandbox gets beyond the workspace and the API. Set it in the protocol's `__init__`."""
        return self._state.agent_access

    @agent_access.setter
    def agent_access(self, access: Access) -> None:
        self._state.agent_access = access

    def client_files(self, *, control: bool = False) -> Files:
        """Return the workspace's `framework` package, which holds the API's client and the problem's helpers.

        `control` adds `control.py`, which runs any command and prints its reply.
        """
        wanted = _CLIENT | ({"control.py": "harness.server.client"} if control else {})
        sources = {name: (files(package) / name).read_text() for name, package in wanted.items()}
        sources |= {"__init__.py": "", **self.problem.helper_files()}
        return {f"framework/{name}": source for name, source in sources.items()}

    def example_controller(self) -> Files:
        """Return the problem's example controller. Calling this marks the task's scores as `example_given`."""
        return self.as_example(self.problem.example_controller())

    def example_world_model(self) -> Files:
        """Return the problem's example world model. Calling this marks the task's scores as `example_given`."""
        return self.as_example(self.problem.example_world_model())

    def as_example(self, example: Files) -> Files:
        """Return files of the protocol's own that give the answer away, and mark the scores as `example_given`."""
        return self._state.as_example(example)

    @property
    def is_held_out(self) -> bool:
        """Whether the test starts are kept from the agent."""
        return self._state.splits.is_held_out("test")

    @cached_property
    def has_one_start(self) -> bool:
        """Whether the task is one game that always goes the same way: it has a single start, and no noise."""
        return not self.is_held_out and len([*EpisodeLists(self._state.splits, "test").take(2, 0)]) == 1

    def training_episode(self, seed: int | None = None) -> Episode:
        """Begin an episode on a `train` start: the one that the seed names, or else the run's next."""
        return self._state.training.episode(seed)

    def rebuilt_episode(self, start: Json, noise_seed: int, actions: Sequence[Json] = ()) -> Episode:
        """Play an episode that was served or scored earlier again, as far as these actions go, and return it."""
        episode = Episode(self.problem, start, noise_seed, self._training_step_limit, 0)
        for action in actions:
            episode.step(action)
        return episode

    def lessons(self) -> Lessons:
        """Return demonstrations and games on `train`, which are charged to the budget.

        The boards that they show are kept in `protocol/boards.jsonl`. A demonstration marks the run `solver_labels`.
        """
        self.protocol_folder.mkdir(exist_ok=True)
        starts, boards = self._state.training.starts, self.protocol_folder / "boards.jsonl"
        mark = cache(lambda: self._state.update(solver_labels=True))
        limit, seed = self._training_step_limit, self.settings.seed
        return Lessons(self.problem, starts, limit, seed, boards, self.budget.play.charge, mark)

    @property
    def _training_step_limit(self) -> int:
        return step_limit(self.problem.max_steps, self.settings, scored=False)

    def open_workspace(self) -> UntrustedFolder:
        """Return the workspace for safe reading, after removing from it any secret that the agent's sandbox held."""
        reopen(self.workspace)
        self._state.redactor.in_folder(self.workspace)
        return UntrustedFolder(self.workspace)

    def read_code(self, entries: Sequence[str], also_in: str = "") -> dict[str, bytes]:
        """Read these Python files of the workspace, and those that they import. It may raise `Refusal`.

        An import that the workspace itself lacks is looked for in its subfolder `also_in`.
        """
        self._state.redactor.in_folder(self.workspace)
        return read_code(self.workspace, entries, also_in)

    def store_code(self, files: Mapping[str, bytes]) -> Code:
        """Freeze these files in the protocol's folder, and return them as code that a sandbox can run."""
        return store_code(self._state.run, self.protocol_folder / "code", files)

    def load_code(self, name: str) -> Code:
        """Return the code that `store_code` froze under this name, also after a resume."""
        return load_code(self._state.run, self.protocol_folder / "code", name)

    def run_unattended(self, program: Unattended) -> Completed:
        """Run a program of the agent's in a fresh sandbox, with the API for `train` and without the agent.

        The result's `ended_by` is `timeout`, `stop_file`, the name of a broken cap, or None. An end that is not the
        program's doing raises an error. It plays on the actions and episodes that the agent has left.
        """
        state, saved = self._state, time.monotonic()

        def on_seconds(seconds: float) -> None:
            nonlocal saved
            program.on_seconds(seconds)
            if time.monotonic() - saved >= _SECONDS_BETWEEN_SAVES:
                saved = time.monotonic()
                state.save_play()

        try:
            return run_unattended(state.run, state.training, self.budget.play, replace(program, on_seconds=on_seconds))
        finally:
            state.save_play()
