"""A whole run: checks first, then the run folder, then its tasks."""

import shlex
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from harness import extras, plugins
from harness.audit.closing import close_with_audit
from harness.errors import Cancelled, InputError, PlayfieldError, Refusal
from harness.problem import Json, Problem
from harness.running.context import Run
from harness.running.shared_cap import SharedCap
from harness.running.task import Task
from harness.running.threads import side_by_side
from harness.running.turns import AgentRun
from harness.sandbox.choice import backend_for, secret_paths
from harness.sandbox.unconfined import Unconfined
from harness.settings import ControllerSettings, RunSettings, step_limit
from harness.splits.key import find_or_make_key
from harness.splits.splitting import Splits
from harness.store.disk import lack_of_room
from harness.store.run_folder import DONE, RunFolder
from harness.store.snapshot import ENTRY, Selection
from harness.terminal import note

Result = dict[str, Any]
"""`run`, `state`, and under `tasks` each task's record with its `final` summary."""
_Problems = list[tuple[Problem[Any], Splits]]


def check_run(settings: RunSettings) -> None:
    if settings.controller.split not in ("test", "valid"):
        raise InputError(f"controller.split={settings.controller.split} is for `playfield score`. Use test or valid.")
    plugins.load("protocol", settings.protocol.name).check(settings.protocol, settings)
    agent_class = plugins.load("agent", settings.agent.name)
    if lack := extras.missing(agent_class.extra):
        raise InputError(f"the agent {settings.agent.name} {lack}")
    agent_class.check(settings.agent, settings)
    for name, options in settings.features.items():
        plugins.load("feature", name).check(options, settings)


def run_experiment(
    settings: RunSettings,
    resumed: RunFolder | None = None,
    overrides: Sequence[str] = (),
    cancel: threading.Event | None = None,
) -> Result:
    programs: Sequence[Path] = ()
    if resumed is None or not all("metrics" in task for task in resumed.record["tasks"].values()):
        check_run(settings)  # Once every agent has stopped, its program and its key are not needed.
        if not settings.dry_run:
            programs = plugins.load("agent", settings.agent.name).program_paths(settings.agent)
    with _begin(settings, resumed, overrides, cancel, programs, command="run") as (run, problems):
        return _carry_out(run, problems, lambda run, task: AgentRun(run, task).carry_out())


def check_score(path: Path, settings: RunSettings) -> None:
    if settings.dry_run:
        raise InputError("dry_run is for `playfield run`. Leave it out.")
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a {ENTRY}, or a folder with one.")


def score_controller(
    path: Path,
    settings: RunSettings,
    resumed: RunFolder | None = None,
    overrides: Sequence[str] = (),
    cancel: threading.Event | None = None,
) -> Result:
    """Score a file, with what it needs, or a whole folder."""
    selection = cache(lambda: _select(path, settings))
    if resumed is None or not resumed.has_begun:
        selection()

    def score(run: Run, task: Task) -> None:
        task.submissions.score_as_final(lambda target: selection().freeze(target))

    scored = str(path.resolve())
    with _begin(settings, resumed, overrides, cancel, (), command="score", scored=scored) as (run, problems):
        return _carry_out(run, problems, score)


def _select(path: Path, settings: RunSettings) -> Selection:
    check_score(path, settings)
    path = path.resolve()  # The user named it, so this one link may be followed.
    root, only = (path, None) if path.is_dir() else (path.parent, path.name)
    if only and not only.endswith(".py"):
        raise InputError(f"{path} is not a Python file. Give a {ENTRY}, or a folder with one.")
    try:
        selection = Selection(root, settings.controller.max_size_mb, only=only, excluded=secret_paths(settings))
    except Refusal as refusal:
        raise InputError(f"{root}: {refusal}") from refusal
    if only and (others := [name for name in selection.chosen if name != only]):
        note(f"Taken with it: {', '.join(others[:20])}" + f", and {len(others) - 20} more" * (len(others) > 20))
    for name, reason in list(selection.left_out.items())[:10]:
        note(f"Left out {name}: {reason}")
    return selection


@contextmanager
def _begin(
    settings: RunSettings,
    resumed: RunFolder | None,
    overrides: Sequence[str],
    cancel: threading.Event | None,
    programs: Sequence[Path],
    **facts: str,
) -> Iterator[tuple[Run, _Problems]]:
    key = find_or_make_key()
    problem_class = plugins.load("problem", settings.problem.name)
    problems: list[Problem[Any]] = [problem_class(settings.problem, task) for task in settings.problem.tasks]
    with_splits = [(problem, Splits(problem, key)) for problem in problems]
    if facts["command"] == "run":
        for problem, splits in with_splits:
            start = partial(_trial_start, splits)
            plugins.load("protocol", settings.protocol.name).check_problem(settings.protocol, problem, start)
    for problem in problems:
        _warn_of_cut_episodes(problem, settings)
    backend = Unconfined() if settings.dry_run else backend_for(settings)
    agent_backend = backend_for(settings, programs) if programs else backend
    sandbox = None if settings.dry_run else backend.name
    with nullcontext(resumed) if resumed else RunFolder.create(settings, key, None, **facts) as folder:
        usd = settings.limits.max_sweep_cost_usd
        shared_cap = SharedCap(usd, folder, key) if usd else None
        with _recording(folder):
            folder.begin(sandbox, overrides)
        note(f"Run folder: {folder.path}")
        yield Run(settings, folder, key, backend, agent_backend, cancel or threading.Event(), shared_cap), with_splits


def _warn_of_cut_episodes(problem: Problem[Any], settings: RunSettings) -> None:
    """Whoever lengthens a problem's episodes may not know of the second limit."""
    scored, played = (step_limit(problem.max_steps, settings, scored=scored) for scored in (True, False))
    if scored < played and scored == ControllerSettings().max_moves:
        note(
            f"{problem.task}: episodes have up to {played:,} steps, but a controller's are cut at {scored:,}. "
            "Set controller.max_moves=null to score them whole."
        )


@contextmanager
def _recording(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = lack_of_room(error, folder.path) or f"{folder.path} cannot be written: {error.strerror}. Mend that"
        raise PlayfieldError(f"{cause}, then: playfield resume {shlex.quote(str(folder.path))}") from error


def _trial_start(splits: Splits, number: int) -> Json:
    return splits.training_start("trial", number).start


def _carry_out(run: Run, problems: _Problems, work: Callable[[Run, Task], None]) -> Result:
    folder = run.folder
    jobs = [
        partial(_carry_out_task, run, problem, splits, work)
        for problem, splits in problems
        if folder.record["tasks"][problem.task]["state"] != "finished"
    ]
    try:
        side_by_side(jobs, run.settings.parallel_workers, run.cancel)
    finally:
        states = {task["state"] for task in folder.record["tasks"].values()}
        state = states.pop() if len(states) == 1 else "incomplete"
        with _recording(folder):
            folder.end("interrupted" if run.cancel.is_set() and state not in DONE else state)
    result, data = folder.result(), run.settings.problem.data
    # In a thread, so that Ctrl-C during it still stops the rest of a sweep.
    side_by_side([lambda: result.update(close_with_audit(result, data))], 1, run.cancel)
    return result


def _carry_out_task(run: Run, problem: Problem[Any], splits: Splits, work: Callable[[Run, Task], None]) -> None:
    task = None
    try:
        if run.cancel.is_set():
            raise Cancelled
        record = run.folder.record["tasks"][problem.task]
        is_resumed = record["state"] != "waiting"
        run.folder.update_task(problem.task, state="running", **({"error": None} if "error" in record else {}))
        task = Task(run, problem, splits)
        if is_resumed:
            task.record("resume")
        work(run, task)
        if final := task.submissions.final:
            for row in [row for row in final.failures if "error" in row][:1]:
                cause = row["error"].strip().rpartition("\n")[2][:200]
                note(f"{problem.task}: episode {row['index']}: {row['outcome']}: {cause} (see final/episodes.jsonl)")
        run.folder.update_task(problem.task, state="dry_run" if run.settings.dry_run else "finished")
    except Cancelled:
        with suppress(OSError):
            run.folder.update_task(problem.task, state="interrupted")
    except BaseException as error:  # One task's breakdown spares the others.
        expected = isinstance(error, PlayfieldError | OSError)
        reason = str(error) if expected else f"{error!r}; events.jsonl has the traceback"
        if cause := lack_of_room(error, run.folder.path):
            reason = f"{cause}, and resume."
        with suppress(OSError):  # The state is still reported.
            run.folder.update_task(problem.task, state="incomplete", error=reason)
            if task:
                task.record("error", message=reason, traceback=traceback.format_exc())
