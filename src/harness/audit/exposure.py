"""What the agent was served, and what lay in all that it wrote or could read."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from harness.audit.checks import Check, Finding
from harness.audit.corpus import NO_FINDER
from harness.audit.effort import OUT_OF_TIME, Effort
from harness.audit.leaks import KeySearch
from harness.audit.lineage import score_folders
from harness.audit.reading import File, walk
from harness.audit.report import counted
from harness.audit.search import Search
from harness.audit.sightings import Targets
from harness.errors import InputError
from harness.paths import cache_folder, config_folder
from harness.problem import Json
from harness.results import StoredTask
from harness.results.plain import mapping
from harness.running.training import bulk_start
from harness.splits.splitting import Splits
from harness.store.receipt import CONTROLLER
from harness.store.run_folder import is_setup_signed
from harness.terminal import progress

_SERVED, _TRANSCRIPT = "what was served", "the transcript"
_SERVED_EVENT = re.compile(r'\{"format": ?\d+, ?"time": ?[0-9.]+, ?"type": ?"served",.*\}(?=\n)')


def check_served(task: StoredTask, targets: Targets, splits: Callable[[], Splits], effort: Effort) -> Check:
    """A trainer's starts are recorded by their number alone, so they are drawn again."""

    def note(start: Json, origin: str) -> None:
        for origins, value in targets.news(_SERVED, start):
            origins[value] = origin

    draws: dict[int, int] = {}
    gap = "".join(_missing(task, "events.jsonl"))
    for event in task.each_event("served", "served_starts", "unreadable"):
        if effort.is_spent:
            gap = OUT_OF_TIME
            break
        if event["type"] == "served":
            note(event["start"], f"training episode {event.get('episode')}")
        elif event["type"] == "served_starts":
            draws[event["draw"]] = max(event["count"], draws.get(event["draw"], 0))
        elif b'"served' in task.read("events.jsonl", 128, event["offset"]):
            gap = "an event that served a start is damaged"
    if draws and not gap:
        try:
            with progress("Drawing the trainer's starts again", sum(draws.values())) as advance:
                for draw, number in ((draw, number) for draw, count in draws.items() for number in range(count)):
                    if effort.is_spent:
                        raise InputError(OUT_OF_TIME)
                    start = bulk_start(splits(), task.run.config["seed"], draw, number)
                    note(start, f"start {number} of the trainer's draw {draw}")
                    advance(1)
        except InputError as error:
            gap = f"of the trainer's {sum(draws.values()):,}, not all were drawn again: {error}"
    detail = f"{counted(targets.places[_SERVED].boards, 'served start')} compared" + f"; {gap}" * bool(gap)
    return Check("served", detail, [*targets.findings(_SERVED)], made=not gap)


def check_files(task: StoredTask, targets: Targets | str, key: KeySearch, effort: Effort) -> Iterator[Check]:
    """In place of `targets`, why there are none."""
    wanted = None if isinstance(targets, str) else targets
    search = Search(wanted, key, effort)
    # A score has no agent, and copies of a run tend to lose its empty workspace.
    search.gaps += _missing(task, "events.jsonl", *["workspace"] * (task.run.command != "score"))
    places = _places(task, key, search.gaps)
    for place, files in places.items():
        search.through(place, files, _SERVED_EVENT if place == _TRANSCRIPT else None)
    gaps = search.not_searched + f"; {OUT_OF_TIME}" * search.ran_out
    if wanted is None or wanted.finder is None:
        yield Check("boards", targets if isinstance(targets, str) else NO_FINDER, made=False)
    else:
        findings = [finding for place in places for finding in wanted.findings(place)]
        boards = counted(sum(wanted.places[place].boards for place in places), "board")
        yield Check("boards", f"{boards} in {search.extent}{gaps}", findings, made=not gaps)
    message = "The key is where the agent could read it. With the key, anyone can list the test starts."
    findings = [Finding("exposure", message, evidence=search.with_key, undermines=True)] if search.with_key else []
    yield Check("key", key.lack or f"{search.extent} searched{gaps}", findings, made=not key.lack and not gaps)


def _missing(task: StoredTask, *paths: str) -> list[str]:
    """What was left out of a copy of the run has not been found clean."""
    return [f"{path} is missing" for path in paths if task.state != "dry_run" and task._folder.stamp(path) is None]


def _places(task: StoredTask, key: KeySearch, gaps: list[str]) -> dict[str, Iterator[File]]:
    def below(*paths: str) -> Iterator[File]:
        for path in paths:
            for file in walk(task.run.path, f"{task.name}/{path}"):
                yield replace(file, path=file.path.removeprefix(f"{task.name}/"))

    # The final's controller is first, since a short audit may not come to the rest.
    controllers = [f"{name}/{CONTROLLER}" for name in reversed(score_folders(task))]
    return {
        _TRANSCRIPT: below("prompt.md", "events.jsonl"),
        "the submissions": below(*controllers),
        "the demonstrations and the agent's own state": below("agent"),
        "the protocol's files": below("protocol"),
        "the workspace": below("workspace"),
        "the paths of sandbox_read_only": _shared_files(task, key, gaps),
    }


def _shared_files(task: StoredTask, key: KeySearch, gaps: list[str]) -> Iterator[File]:
    """As they are now, less what the sandbox covered. Settings that the key does not vouch for name no file here."""
    run = task.run
    if not (shared := run.config.get("sandbox_read_only")):
        return
    if key.key is None or not is_setup_signed(run.record, key.key):
        gaps.append("sandbox_read_only, as no key here vouches for the run's settings")
        return
    named = (run.config["output_root"], mapping(run.config.get("problem")).get("data"))
    covered = [config_folder(), cache_folder(), run.path, *(Path(path) for path in named if path)]
    for path in (Path(path).resolve() for path in shared):
        if not path.exists():
            gaps.append(f"{path} is gone")
            continue
        for file in walk(path.parent, path.name, covered):
            yield replace(file, path=str(path.parent / file.path))
