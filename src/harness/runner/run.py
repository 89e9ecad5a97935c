"""Carries out `playfield run` and `playfield score`: it checks the settings, makes the folder and runs each task."""

import shlex
import shutil
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from harness import plugins
from harness.audit.report import abridged
from harness.audit.run import ClosingAudit
from harness.console import note
from harness.engine.episode import SPL
from harness.engine.snapshot import ENTRY, Selection, Snapshot, reopen_snapshot
from harness.errors import Cancelled, InputError, PlayfieldError, Refusal, unknown_name
from harness.problem import Json, Problem
from harness.runner.agent_loop import AgentLoop
from harness.runner.context import Run, SweepCostCap
from harness.runner.origins import find_origins, hash_inputs, paths_in, seen_before
from harness.runner.task import TaskState
from harness.sandbox import software
from harness.sandbox.choice import Unconfined, backend_for, secret_paths
from harness.settings import RunSettings
from harness.splits.key import Key, find_or_make_key
from harness.splits.splits import Splits
from harness.store.problems import as_recorded
from harness.store.schema import CONTROLLER, DONE, EPISODES, RETURN, SOLVE_RATE
from harness.store.writer import Preparation, RunFolder
from harness.util.files import lack_of_room
from harness.util.threads import run_in_threads

Result = dict[str, Any]
"""What `--json` prints: `run`, `state`, and under `tasks` each task's record with its `final` summary."""
_Problems = list[tuple[Problem[Any], Splits]]
_FROZEN = ".controller"
"""The folder in which a score keeps its controller until every task has played it."""
_MOST_NAMED = 10
_OPTIMA_TRIED = 5
_DEFAULT_AGENT = "scripted"


def check_run(settings: RunSettings) -> None:
    """Raise `InputError` if the protocol, the agent or a feature can't work under these settings."""
    if settings.controller.split not in ("test", "valid"):
        raise InputError(f"controller.split={settings.controller.split} is for `playfield score`. Use test or valid.")
    plugins.load("protocol", settings.protocol.name).check(settings.protocol, settings)
    agent_class = plugins.load("agent", settings.agent.name)
    if lack := plugins.missing_extra(agent_class.extra):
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
    """Put the agent in front of each task, in a new run folder or in the `resumed` one."""
    programs: Sequence[Path] = ()
    if resumed is None or any(task.metrics is None for task in resumed.record.tasks.values()):
        check_run(settings)  # Once every agent has stopped, its program and its key are not needed.
        if not settings.dry_run:
            programs = plugins.load("agent", settings.agent.name).program_paths(settings.agent)
    with _begin(settings, resumed, overrides, cancel, programs, None, command="run") as (run, problems):
        return _run_tasks(run, problems, _work_on)


def _work_on(task: TaskState) -> None:
    agent_class = plugins.load("agent", task.settings.agent.name)
    if agent_class.plays_the_final:
        agent_class.play_final(task)
    else:
        AgentLoop(task).run()


def check_no_agent(settings: RunSettings, overrides: Sequence[str]) -> None:
    """Refuse a score whose overrides choose an agent, since the number would be taken for that agent's.

    An experiment's file may name an agent, and is still of use for its problem and its limits.
    """
    for override in overrides:
        key = override.lstrip("+").partition("=")[0].partition("@")[0].strip()
        if key in ("agent", "agent.name") and settings.agent.name != _DEFAULT_AGENT:
            raise InputError(
                f"`score` plays a given controller, and has no agent. For {override}, use `playfield run`."
            )


def check_score(path: Path, settings: RunSettings) -> None:
    """Raise `InputError` if there is nothing at this path to score, or the settings ask for a dry run."""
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
    """Score a file with its dependencies, or a whole folder. It is frozen once, and every task plays that copy."""
    freeze = None
    if resumed is None:
        freeze = prepare_to_score(path, [settings])
    elif resumed.record.controller_sha256 is None:  # Format 1 froze the controller anew for each task.
        played = [found.with_name(CONTROLLER) for found in sorted(resumed.path.glob(f"*/final/{EPISODES}"))]
        late = prepare_to_score(path, [settings], reopen_snapshot(played[0]) if played else None)
        resumed.update(**late(resumed.path, settings, find_or_make_key()))

    def copy_frozen(folder: RunFolder, target: Path) -> Snapshot:
        frozen, sha256 = folder.path / _FROZEN, folder.record.controller_sha256 or ""
        if not frozen.is_dir() or (snapshot := reopen_snapshot(frozen, sha256)).sha256 != sha256:
            raise PlayfieldError(f"{frozen} is not what was frozen there. Put it back, or start a new run.")
        return snapshot.copy_to(target)

    def score(task: TaskState) -> None:
        task.submissions.score_as_final(partial(copy_frozen, task.run.folder))

    scored = str(path.resolve())
    with _begin(settings, resumed, overrides, cancel, (), freeze, command="score", scored=scored) as (run, problems):
        result = _run_tasks(run, problems, score)
        if result["state"] == "finished":
            shutil.rmtree(run.folder.path / _FROZEN, ignore_errors=True)
        return result


def prepare_to_score(path: Path, jobs: Sequence[RunSettings], frozen: Snapshot | None = None) -> Preparation:
    """Check a controller, and return what freezes it into the first job's folder and copies that into the others."""
    path = path.resolve()  # The user named it, so this one link may be followed.
    root = path if path.is_dir() else path.parent
    source, sources = frozen or _select(path, jobs), [path]

    def prepare(run: Path, settings: RunSettings, key: Key) -> dict[str, Any]:
        nonlocal source
        shutil.rmtree(run / _FROZEN, ignore_errors=True)
        if isinstance(source, Snapshot):
            source.copy_to(run / _FROZEN)
        else:
            with _refused_at(root):
                source = source.freeze(run / _FROZEN)
            if root != path and (others := [name for name in source.hashes if name != ENTRY]):
                note(f"Taken with it: {abridged(others, 20)}")
            _note_left_out(source.left_out)
            sources.extend(sorted({(root / name).parent for name in source.hashes}))
        return {"controller_sha256": source.sha256, "origins": find_origins([*sources, *paths_in(settings)], key)}

    return prepare


def _select(path: Path, jobs: Sequence[RunSettings]) -> Selection:
    for settings in jobs:
        check_score(path, settings)
    root, only = (path, None) if path.is_dir() else (path.parent, path.name)
    if only and not only.endswith(".py"):
        raise InputError(f"{path} is not a Python file. Give a {ENTRY}, or a folder with one.")
    excluded = {secret for settings in jobs for secret in secret_paths(settings)}
    with _refused_at(root):
        limit = min(settings.controller.max_size_mb for settings in jobs)
        return Selection(root, limit, only=only, excluded=excluded, strict=True)


@contextmanager
def _refused_at(root: Path) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise InputError(f"{root}: {refusal}") from refusal


def _note_left_out(left_out: dict[str, str]) -> None:
    for name, reason in islice(left_out.items(), _MOST_NAMED):
        note(f"Left out {name}: {reason}")
    if len(left_out) > _MOST_NAMED:
        note(f"Left out {len(left_out) - _MOST_NAMED:,} more files.")


@contextmanager
def _begin(
    settings: RunSettings,
    resumed: RunFolder | None,
    overrides: Sequence[str],
    cancel: threading.Event | None,
    programs: Sequence[Path],
    prepare: Preparation | None = None,
    **facts: str,
) -> Iterator[tuple[Run, _Problems]]:
    """Make and check the problems and the sandbox, and only then create the run's folder, or begin in `resumed`."""
    key = find_or_make_key()
    problem_class = plugins.load("problem", settings.problem.name)
    problems: list[Problem[Any]] = [problem_class(settings.problem, task) for task in settings.problem.tasks]
    if resumed:
        problems = [as_recorded(problem, resumed.record.tasks[problem.task]) for problem in problems]
    with_splits = [(problem, Splits(problem, key)) for problem in problems]
    if facts["command"] == "run":
        for problem, splits in with_splits:
            start = partial(_trial_start, splits)
            plugins.load("protocol", settings.protocol.name).check_problem(settings.protocol, problem, start)
    for problem, splits in with_splits:
        _check_objective(problem, splits)
    backend = Unconfined() if settings.dry_run else backend_for(settings)
    agent_backend = backend_for(settings, programs) if programs else backend
    sandbox = None if settings.dry_run else backend.name
    with nullcontext(resumed) if resumed else RunFolder.create(settings, key, None, prepare, **facts) as folder:
        usd = settings.limits.max_sweep_cost_usd
        sweep_cap = SweepCostCap(usd, folder, key) if usd else None
        with _explaining_write_errors(folder):
            if folder.record.origins is None:
                folder.update(origins=find_origins(paths_in(settings), key))
            earlier = folder.record.inputs_sha256 or []
            if not settings.dry_run and (inputs := hash_inputs(settings)) and inputs not in earlier:
                folder.update(inputs_sha256=[*earlier, inputs])
            folder.begin(sandbox, overrides, software.offered(settings))
        note(f"Run folder: {folder.path}")
        yield Run(settings, folder, key, backend, agent_backend, cancel or threading.Event(), sweep_cap), with_splits


def _check_objective(problem: Problem[Any], splits: Splits) -> None:
    """Refuse an objective that the task does not have, before an agent has spent anything on it."""
    offered = [*([SOLVE_RATE] if problem.defines_success else []), RETURN]
    if problem.objective in offered:
        return
    if problem.objective == SOLVE_RATE:
        raise InputError(
            f"nothing says what it means to solve the task {problem.task}, so it has no solve rate. "
            "Leave problem.objective out, or define success in the problem's settings."
        )
    if problem.objective == SPL:
        trials = (_trial_start(splits, number) for number in range(_OPTIMA_TRIED))
        if problem.defines_success and all(map(problem.optimal_steps, trials)):
            return
        raise InputError(
            f"the task {problem.task} does not know its shortest solutions, so it has no spl. "
            "Leave problem.objective out."
        )
    with closing(problem.new_game(_trial_start(splits, 0), 0)) as game:
        metrics = game.metrics()
    # A cost, such as steps, is lowest for a controller that gives up, so it can't be an objective.
    # Neither can a metric that is charged from costs alone.
    if gains := [name for name in metrics if problem.higher_is_better.get(name)]:
        offered += [name for name in problem.charged_metrics(metrics, {}) if problem.higher_is_better.get(name)] + gains
    if problem.objective not in offered:
        raise InputError(f"the task {problem.task}: {unknown_name('objective', problem.objective, offered)}")


@contextmanager
def _explaining_write_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = lack_of_room(error, folder.path) or f"{folder.path} cannot be written: {error.strerror}. Mend that"
        raise PlayfieldError(f"{cause}, then: playfield resume {shlex.quote(str(folder.path))}") from error


def _trial_start(splits: Splits, number: int) -> Json:
    return splits.training_start("trial", number).start


def _run_tasks(run: Run, problems: _Problems, work: Callable[[TaskState], None]) -> Result:
    """Call `work` on each task that is not finished, store the run's state, and audit it."""
    folder, audit = run.folder, ClosingAudit(run.folder.path, run.settings.problem.data, run.cancel)
    jobs = [
        partial(_run_task, run, problem, splits, work, audit)
        for problem, splits in problems
        if folder.record.tasks[problem.task].state != "finished"
    ]
    try:
        run_in_threads(jobs, run.settings.parallel_workers, run.cancel)
    finally:
        states = {task.state for task in folder.record.tasks.values()}
        state = states.pop() if len(states) == 1 else "incomplete"
        with _explaining_write_errors(folder):
            folder.end("interrupted" if run.cancel.is_set() and state not in DONE else state)
    result = folder.result()
    # In a thread, so that Ctrl-C during it still stops the rest of a sweep.
    run_in_threads([partial(audit.close, result)], 1, run.cancel)
    return result


def _check_origins(run: Run, problem: Problem[Any], splits: Splits) -> None:
    """Record which splits the controller or its starting model may have seen, and say so before any work is done."""
    if any(origin.solver_labels for origin in run.folder.record.origins or ()):
        run.folder.update_task(problem.task, solver_labels=True)
    if any(origin.oracle_goals for origin in run.folder.record.origins or ()):
        run.folder.update_task(problem.task, oracle_goals=True)
    if seen := seen_before(run.folder.record.origins or (), problem, splits, run.key, run.settings.controller):
        run.folder.update_task(problem.task, seen_before=seen)
        if reason := seen.get(run.settings.controller.split):
            note(f"{problem.task}: the score will not count as held out: {reason}.")


def _run_task(
    run: Run, problem: Problem[Any], splits: Splits, work: Callable[[TaskState], None], audit: ClosingAudit
) -> None:
    """Call `work` on one task, and store how it ended. No error gets out, so that the other tasks go on."""
    task = None
    try:
        if run.cancel.is_set():
            raise Cancelled
        record = run.folder.record.tasks[problem.task]
        is_resumed = record.state != "waiting"
        run.folder.update_task(problem.task, state="running", error=None)
        if not record.scores:
            _check_origins(run, problem, splits)
        task = TaskState(run, problem, splits)
        if is_resumed:
            task.record("resume")
        work(task)
        verdict = {}
        if final := task.submissions.final:
            _note_left_out(final.left_out if not len(task.submissions) else {})  # No feedback has named them.
            for row in [row for row in final.failures if "error" in row][:1]:
                cause = row["error"].strip().rpartition("\n")[2][:200]
                note(f"{problem.task}: episode {row['index']}: {row['outcome']}: {cause} (see final/episodes.jsonl)")
            # Stored in the same write as the state, so that no kill can leave a finished task without it.
            verdict = {} if (found := audit.judge(problem.task)) is None else {"undermined_by": found}
        run.folder.update_task(problem.task, state="dry_run" if run.settings.dry_run else "finished", **verdict)
    except Cancelled:
        with suppress(OSError):
            run.folder.update_task(problem.task, state="interrupted")
    except BaseException as error:
        expected = isinstance(error, PlayfieldError | OSError)
        reason = str(error) if expected else f"{error!r}; events.jsonl has the traceback"
        if cause := lack_of_room(error, run.folder.path):
            reason = f"{cause}, and resume."
        with suppress(OSError):  # The state is still reported.
            run.folder.update_task(problem.task, state="incomplete", error=reason)
            if task:
                task.record("error", message=reason, traceback=traceback.format_exc())
