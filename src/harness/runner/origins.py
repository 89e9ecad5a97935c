"""Finds the runs that a controller or a model came from, and tells whether they could have shown it held-out starts.

A start is held out only under one key and one way of splitting. What was trained under another may have seen it.
"""

import hashlib
import os
import sys
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from harness.audit.report import NOT_HELD_OUT, ONLY_GENERATED
from harness.audit.run import audit_tasks, open_run, verdict_on
from harness.audit.scan import files_below
from harness.audit.splits import list_split_rows
from harness.console import progress
from harness.errors import InputError, NewerFormat, Unreadable
from harness.problem import Problem
from harness.sandbox.choice import secret_paths
from harness.settings import ControllerSettings, RunSettings
from harness.splits.key import Key
from harness.splits.sources import Generated, digest
from harness.splits.splits import EpisodeLists, Splits, split_of
from harness.store.problems import ProblemLoader, playing, with_defaults
from harness.store.receipt import record_failure
from harness.store.schema import (
    RUN_FILE,
    RUN_FORMAT,
    SUMMARY,
    SUMMARY_FORMAT,
    Origin,
    RunRecord,
    Summary,
    migrate_summary,
    parse,
    parse_run,
    to_dict,
)
from harness.util.documents import check_format
from harness.util.files import Damaged, hash_tree, read_json, write_json

FORMAT = 1
ORIGIN_FILE = "playfield-origin.json"
"""A trainer's export carries its origins in this file, so that they are known wherever it is copied."""
_NOT_OF_THE_SPLITS = ("tasks", "data", "seed", "info_mode", "objective")
_GENERATED_STARTS_COMPARED = 40
"""This is enough to find an overlap: another way of splitting holds out each start with a chance of one in five."""


def find_origins(paths: Iterable[Path], key: Key) -> list[Origin]:
    """Return, for `run.json`, the origins that these files and the folders above them show."""
    origins: list[Origin] = []
    for origin in _origins_of(paths, key, set()):
        origins += [origin] * (origin not in origins)
    return origins


def paths_in(settings: RunSettings) -> Iterator[Path]:
    """Yield the files and folders that the settings hand to an agent or a controller, such as a model to start from."""
    pending: list[Any] = [settings.sandbox_read_only, settings.agent.model_dump(), settings.protocol.model_dump()]
    for value in pending:
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and "/" in value and os.path.exists(path := os.path.expanduser(value)):
            yield Path(path)


def hash_inputs(settings: RunSettings) -> str | None:
    """Hash what `sandbox_read_only` shares, and the folders of weights that the settings name, if there are any.

    Those can be replaced between two runs of the same settings, which are then no replicates.
    """
    weights = {path for path in paths_in(settings) if any(path.glob("*.safetensors"))}
    paths = sorted({path.resolve() for path in (*map(Path, settings.sandbox_read_only), *weights)})
    hashes = {}
    with progress("Hashing the files that the settings name", len(paths)) as advance:
        for number, path in enumerate(paths):
            for file in files_below(path.parent, path.name, secret_paths(settings)):
                _, *parts = Path(file.path).parts
                if not any(part.startswith(".") or part == "__pycache__" for part in parts):
                    with suppress(OSError), file.open() as content:  # A sandbox could not read it either.
                        hashes[f"{number}/{file.path}"] = hashlib.file_digest(content, "sha256").hexdigest()
            advance(1)
    return hash_tree(hashes) if paths else None


def write_origin_file(folder: Path, run: Path, task: str) -> None:
    """Mark a controller as the work of this task. It holds no path, so equal training gives equal files."""
    record = parse_run(read_json(run / RUN_FILE, RUN_FORMAT))
    origins = [
        msgspec.structs.replace(origin, place="") for origin in (_of_task(record, task), *(record.origins or ()))
    ]
    write_json(folder / ORIGIN_FILE, {"format": FORMAT, "origins": to_dict(origins)})


def seen_before(
    stored: Collection[Origin], problem: Problem[Any], splits: Splits, key: Key, controller: ControllerSettings
) -> dict[str, str]:
    """Return the splits that this task holds out and that an origin may have shown, each with the reason."""
    seen: dict[str, str] = {}
    for origin in stored:
        if reason := _conflict(origin, problem, splits, key, controller):
            seen = dict.fromkeys(("valid", "test"), f"it comes from {origin.place}, {reason}")
            if reason != ONLY_GENERATED:  # A later origin may have a graver one.
                break
        elif origin.command == "run" and origin.problem == problem.settings.name:
            seen["valid"] = f"it comes from {origin.place}, whose agent could try its work on valid"
    return {split: seen[split] for split in ("valid", "test") if split in seen and splits.is_held_out(split)}


def _origins_of(paths: Iterable[Path], key: Key, visited: set[tuple[Path, str]]) -> Iterator[Origin]:
    """Look at each folder from the root down, with the name of its child that the path goes through."""
    for path in paths:
        path, is_in_a_run = Path(os.path.realpath(path)), False
        for folder, child in zip((*reversed(path.parents), path), (*path.parts[1:], ""), strict=True):
            record = _document(folder / RUN_FILE, RUN_FORMAT, "key_fingerprint")
            is_in_a_run = is_in_a_run or bool(record)
            if (folder, child) in visited:
                continue
            visited.add((folder, child))
            try:
                if record and record.get("state") != "dry_run":
                    yield from _of_run(folder, record, child, key, visited)
                if not is_in_a_run and (score := _document(folder / SUMMARY, SUMMARY_FORMAT, "key_fingerprint")):
                    yield _of_lone_score(folder, parse(migrate_summary(score), Summary, SUMMARY))
                stored = _document(folder / ORIGIN_FILE, FORMAT, "origins").get("origins", [])
                for origin in parse(stored, list[Origin], ORIGIN_FILE):
                    yield msgspec.structs.replace(origin, place=f"the training that {folder / ORIGIN_FILE} describes")
            except NewerFormat:
                raise
            except Unreadable:
                fault = "whose records are damaged"
                yield Origin(place=str(folder), command="run", key_fingerprint="", problem="", task="", fault=fault)


def _document(path: Path, newest_format: int, field: str) -> dict[str, Any]:
    """Read one of our files, which is known by a field, since other tools have files of these names too."""
    with suppress(Damaged, OSError):
        if field in (document := read_json(path, sys.maxsize)):
            check_format(document, path, newest_format)
            return document
    return {}


def _of_run(
    folder: Path, document: dict[str, Any], task: str, key: Key, visited: set[tuple[Path, str]]
) -> Iterator[Origin]:
    """Yield the task, or all tasks if that is no task's name, and then whatever the run itself came from."""
    record, failure = parse_run(document), record_failure(document, key)
    for name in [task] if task in record.tasks else record.tasks:
        origin = _of_task(record, name)
        origin.place = str(folder)
        if origin.key_fingerprint == key.fingerprint:
            origin.fault = "whose run.json was changed" if failure else _audit_fault(folder, name)
        yield origin
    if record.origins is not None:
        yield from record.origins
    elif record.scored:
        yield from _origins_of([Path(record.scored)], key, visited)


def _audit_fault(folder: Path, name: str) -> str | None:
    """Return what undermines an earlier task's score, as a clause, or None.

    What leaked into that run may be in its controller in a form that no search finds, such as weights.
    """
    task = open_run(folder, None, trust=False).task(name)
    found = task.undermined_by if task.final else task.parsed.undermined_by
    if found is None:  # It was stopped before its audit, or is still at work.
        found = verdict_on(task, audit_tasks(task.run, [task], short=True, until=threading.Event()))
    # What it inherited is weighed anew, since it may not apply to this task.
    own = [message for message in found or () if not message.startswith(NOT_HELD_OUT)]
    return f"whose audit found: {own[0].rstrip('.')}" if own else None


def _of_task(record: RunRecord, name: str) -> Origin:
    config, task = record.config, record.tasks[name]
    return Origin(
        command=record.command,
        key_fingerprint=record.key_fingerprint,
        problem=config["problem"]["name"],
        task=name,
        settings=_settings_of_the_splits(with_defaults(config, "problem")),
        has_data=bool(config["problem"].get("data")),
        data_fingerprint=task.data_fingerprint or None,
        starts_version=task.starts_version,
        split=str(config["controller"].get("split")),
        holds_out=task.held_out is None or "test" in task.held_out,
        solver_labels=bool(task.solver_labels),
        oracle_goals=bool(task.oracle_goals),
    )


def _of_lone_score(folder: Path, score: Summary) -> Origin:
    """Return the origin of a score's folder that was copied out of its run."""
    return Origin(
        place=str(folder),
        command="run",
        key_fingerprint=score.key_fingerprint,
        problem=score.problem,
        task=score.task,
        data_fingerprint=score.data_fingerprint,
        split=score.split,
        holds_out=score.held_out or score.split != "test",
        solver_labels=bool(score.solver_labels),
        oracle_goals=bool(score.oracle_goals),
    )


def _settings_of_the_splits(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _NOT_OF_THE_SPLITS}


def _conflict(
    origin: Origin, problem: Problem[Any], splits: Splits, key: Key, controller: ControllerSettings
) -> str | None:
    """Say why this task's test starts may have been seen there, as a clause that follows the origin's place."""
    if origin.fault:
        return origin.fault
    if origin.key_fingerprint != key.fingerprint:
        return f"which had another key ({origin.key_fingerprint[:16]}; this one is {key.fingerprint})"
    if origin.problem != problem.settings.name:
        return None
    if origin.split == "all" or not origin.holds_out:
        return "which played every level" if origin.holds_out else "which held nothing out"
    if origin.starts_version not in (None, problem.starts_version):
        return "where another version of the problem made the splits"
    is_same_task = (origin.task, origin.data_fingerprint) == (problem.task, splits.data_fingerprint)
    if is_same_task and origin.settings in (None, _settings_of_the_splits(problem.settings.model_dump(mode="json"))):
        return None
    if origin.settings is None:
        return "which had another task or data set"
    if origin.has_data and not problem.settings.data:
        return "which had another data set"
    try:
        with playing("which had other settings, and whose splits cannot be made again", slow=True):
            return _overlap(origin, problem, splits, key, controller)
    except Unreadable as error:
        return str(error).rstrip(".")


def _overlap(
    origin: Origin, problem: Problem[Any], splits: Splits, key: Key, controller: ControllerSettings
) -> str | None:
    """Make the origin's splits again from this task's data, and look the test starts up in them."""
    data = Path(problem.settings.data) if problem.settings.data and origin.has_data else None
    config = {**(origin.settings or {}), "tasks": [origin.task]}
    theirs = ProblemLoader(data, trust=False).problem(config, origin.task)
    if problem.settings.data and not origin.has_data:
        return ONLY_GENERATED if isinstance(theirs.source(), Generated) else "which had another data set"
    try:
        is_same_data = Splits(theirs, key).data_fingerprint == origin.data_fingerprint
    except InputError:
        is_same_data = False
    if not is_same_data:
        return "which had another data set"
    source = theirs.source()
    wanted = _GENERATED_STARTS_COMPARED if isinstance(source, Generated) else splits.final_length(controller.n_episodes)
    families = {digest(theirs.family(draw.start)) for draw in EpisodeLists(splits, "test").take(wanted, 0)}
    if isinstance(source, Generated):
        overlaps = any(split_of(key, family) != "test" for family in families)
    else:
        rows = list_split_rows(theirs, source, key, controller).rows
        overlaps = any(not families.isdisjoint(rows[split].families.tolist()) for split in ("train", "valid"))
    return f"whose task {origin.task} did not hold these test starts out" if overlaps else None
