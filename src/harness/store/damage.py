"""Decides whether a run's folder is damaged. `verify`, `resume`, `audit`, the report and the viewer all go by this.

It needs no plugin and replays nothing. What a later release has written is never taken for damage.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from harness.errors import InputError, NewerFormat, Unreadable
from harness.splits.key import Key, PublicKey, find_key
from harness.store.folder import Folder, Stamp
from harness.store.logs import LONGEST_SEARCH
from harness.store.receipt import Depth, ReceiptCheck, check_receipt, controller_hash, hash_settings, record_failure
from harness.store.redact import KeyRedactor
from harness.store.schema import (
    EPISODE_FORMAT,
    EPISODES,
    EVENT_FORMAT,
    EVENTS,
    FINAL,
    RECEIPT,
    RECEIPT_FORMAT,
    RUN_FILE,
    RUN_FORMAT,
    SCORE_GROUPS,
    SUMMARY,
    SUMMARY_FORMAT,
    Receipt,
    Summary,
    is_on_the_finals_list,
    is_plain_name,
    migrate_summary,
    parse,
    parse_event,
    parse_run,
    to_dict,
)
from harness.util.documents import decode, number

_FORMAT = re.compile(rb'(?m)^\{\s*"format": ?([0-9]{1,9})[,}\s]')
"""`format` is the first key of every document and line, and will stay so."""
_HEAD, _TAIL = 64, 256 << 10
_FILES_OF_A_SCORE = {SUMMARY: SUMMARY_FORMAT, RECEIPT: RECEIPT_FORMAT, EPISODES: EPISODE_FORMAT}
_SPENDING_TOLERANCES = {"tokens": 0, "cost_usd": 1e-6, "seconds": 60}


class RunCheck:
    """One reading of `run.json`, against which the run's other files are checked.

    Making one raises `Unreadable` if `run.json` is not in its format. `record` is as stored, so it may hold the key.
    With `public_key`, whatever does not bear that key's signature is a failure.
    """

    def __init__(self, folder: Folder, key: Key | None, public_key: PublicKey | None = None) -> None:
        self.folder, self.public_key = folder, public_key
        self._document = document = folder.document(RUN_FILE, RUN_FORMAT, exact=True)
        try:
            self.record = parse_run(document)
        except Unreadable as error:
            self.refuse_later_release()
            raise Unreadable(folder.redactor.in_text(str(error))) from None
        self.key = key if key and key.fingerprint == self.record.key_fingerprint else None
        """The run's own key, if this machine has it."""
        self.failure = record_failure(document, self.key, public_key)
        """What is wrong with `run.json` itself, if anything."""
        if self.failure:
            self.refuse_later_release()
        self._config_sha256 = hash_settings(self.record.config)

    def redacted(self) -> dict[str, Any]:
        """Return `run.json` as it may be shown: without the key, NaN or bytes that are not text."""
        return decode(self.folder.redactor.in_bytes(json.dumps(self._document).encode()))

    def refuse_later_release(self) -> None:
        """Raise `NewerFormat` if a later release has worked on the run. Patch releases do not count."""
        own = version("playfield")
        with suppress(msgspec.ValidationError, UnicodeError):
            releases = msgspec.convert(self._document, _Releases)
            for release in (releases.versions, *releases.resumed):
                if _major_minor(release.playfield) > _major_minor(own):
                    raise LaterRelease(self.folder.path, release.playfield[:40], own)

    def receipt(self, task: str, score: str, depth: Depth) -> ReceiptCheck:
        """Compare a score's files with its receipt."""
        name = f"{task}/{score}"
        return check_receipt(self.folder / name, name, self._config_sha256, self.key, self.public_key, depth)

    def first_failure(self, task: str, depth: Depth, stamps: dict[str, Stamp], *, is_live: bool = False) -> str | None:
        """Say how a task is damaged, if it is, and add the files that were looked at to `stamps`.

        The transcript of a task that `is_live` changes all the time, and is left out.
        """
        failure = self.failure or next(self._failures(task, depth, stamps, is_live), None)
        if failure:
            refuse_newer_files(self.folder.path)
        return failure and self.folder.redactor.in_text(failure)

    def _failures(self, task: str, depth: Depth, stamps: dict[str, Stamp], is_live: bool) -> Iterator[str]:
        for score in reversed(self.record.tasks[task].scores):
            check = self.receipt(task, score, depth)
            stamps |= {f"{task}/{score}/{path}": stamp for path, stamp in check.stamps.items()}
            yield from (f"{score}: {failure}" for failure in check.failures)
            try:
                summary = self.summary(task, score)
            except NewerFormat:
                raise
            except Unreadable as error:
                yield f"{score}: {error}"
                continue
            # From format 2 on, the signature of run.json covers all that a summary is compared with.
            if check.receipt and (self.record.format == 1 or summary.key_fingerprint != self.record.key_fingerprint):
                yield from (f"{score}: {one}" for one in self.claim_failures(task, score, summary, check.receipt))
        stamps |= {f"{task}/{group}": self.folder.stamp(f"{task}/{group}") for group in SCORE_GROUPS}
        yield from (f"{score}: {RUN_FILE} does not list it" for score in self.unlisted_scores(task))
        if not is_live:
            stamps[f"{task}/{EVENTS}"] = self.folder.stamp(f"{task}/{EVENTS}")
            yield from self.transcript_failures(task, depth)

    def summary(self, task: str, score: str) -> Summary:
        document = (self.folder / task / score).document(SUMMARY, SUMMARY_FORMAT, exact=True)
        return parse(migrate_summary(document), Summary, SUMMARY)

    def unlisted_scores(self, task: str) -> list[str]:
        """Return the scores that a finished task must list and does not: its final, and any that has a receipt."""
        record, folder = self.record.tasks[task], self.folder / task
        if record.state != "finished":
            return []
        sealed = (score for score in score_folders(folder) if folder.stamp(f"{score}/{RECEIPT}"))
        return sorted({FINAL, *sealed} - record.scores.keys())

    def claim_failures(self, task: str, score: str, summary: Summary, receipt: Receipt) -> Iterator[str]:
        """Compare what a summary says of its circumstances with `run.json` and the receipt."""
        run, record = self.record, self.record.tasks[task]
        if run.format < 2 <= summary.format:  # Format 1 is mostly unsigned, so a forger would like to pass for it.
            yield f"{RUN_FILE} was changed to an older format"
        split = str(run.config["controller"].get("split")) if is_on_the_finals_list(score) else "valid"
        was_resumed_there = any(summary.sandbox == (again.get("sandbox") or None) for again in run.resumed or ())
        expected = {
            "problem": run.config["problem"]["name"],
            "task": task,
            "split": split,
            "episodes": record.scores[score].episodes,
            "held_out": record.is_held_out(score, split),
            "sandbox": run.config.get("sandbox") and (summary.sandbox if was_resumed_there else run.sandbox),
            "key_fingerprint": run.key_fingerprint,
            "controller_sha256": controller_hash(receipt),
            "rules_version": record.rules_version,
            "engine": record.engine,
            "data_fingerprint": record.data_fingerprint,
        }
        if is_on_the_finals_list(score):
            expected["example_given"] = record.example_given
            expected["solver_labels"] = record.solver_labels
            expected["oracle_goals"] = record.oracle_goals
        yield from differences(summary, expected)

    def transcript_failures(self, task: str, depth: Depth) -> Iterator[str]:
        """Check that each whole line of a transcript is an event. Nothing vouches for what the events say."""
        folder, stop = self.folder / task, None
        if folder.stamp(EVENTS) is None:
            return
        try:
            with folder.open(EVENTS) as file:
                lines = file.raw_lines(LONGEST_SEARCH) if file.size <= depth.largest_log else ()
                for place, line in enumerate(lines, 1):
                    if line.endswith(b"\n") or len(line) == LONGEST_SEARCH:  # A kill may tear the last line.
                        event = parse_event(line, f"{EVENTS}:{place}")
                        stop = event if event["type"] == "stop" else stop
        except NewerFormat:
            raise
        except Unreadable as error:
            yield str(error)
        if stop and self.record.format == 1 and self.record.state == "finished":
            yield from self._spending_failures(task, stop)

    def _spending_failures(self, task: str, stop: dict[str, Any]) -> Iterator[str]:
        """Format 1 does not sign what was spent, so it is compared with the transcript."""
        for name, tolerance in _SPENDING_TOLERANCES.items():
            stated, logged = getattr(self.record.tasks[task].spent, name, None), number(stop.get(name))
            if stated != logged and (stated is None or logged is None or abs(stated - logged) > tolerance):
                yield f"{RUN_FILE} gives {name} as {stated}, and the transcript gives {logged}"


def check_run(folder: Folder) -> RunCheck:
    """Return the check of a run as it is now, with this machine's key if it has a usable one."""
    key = None
    with suppress(InputError):
        key = find_key()
    return _cached_check(folder, folder.stamp(RUN_FILE), key and key.fingerprint)


@lru_cache(maxsize=8)
def _cached_check(folder: Folder, stamp: Stamp, key_fingerprint: str | None) -> RunCheck:
    """The stamp and the fingerprint key the cache, which spares a run of many scores a reading for each."""
    return RunCheck(folder, find_key() if key_fingerprint else None)


def run_folder(path: Path) -> Folder:
    """Return the folder of the run that a user has named, or raise `InputError` if it holds none."""
    if not (path / RUN_FILE).exists():
        hint = f"Try {path / 'latest'}." if (path / "latest").exists() else "Give the folder that holds one."
        raise InputError(f"{path} is not a run folder: it has no {RUN_FILE}. {hint}")
    return Folder(path.resolve(), KeyRedactor())


def score_folders(task: Folder) -> list[str]:
    """Return the names of a task's scores that are on the disk, complete or not, in order and with the final last."""
    names = task.names()
    numbered = [
        f"{group}/{name}"
        for group in SCORE_GROUPS
        if names.get(group)
        for name in sorted(filter(is_plain_name, (task / group).names()), key=lambda name: (len(name), name))
    ]
    return [*numbered, *([FINAL] if names.get(FINAL) else [])]


def differences(summary: Summary, expected: dict[str, Any]) -> Iterator[str]:
    """Say which fields of a summary do not have the expected values."""
    for name, value in expected.items():
        stated, wanted = (None if one is msgspec.UNSET else to_dict(one) for one in (getattr(summary, name), value))
        if not _is_close(stated, wanted):
            yield f"the summary gives {name} as {stated!r}, and it should be {wanted!r}"


def _is_close(stated: Any, expected: Any) -> bool:
    """Return whether plain data is equal, but for the last digits of floats, in which machines may differ."""
    if isinstance(expected, float):
        found = number(stated)
        return stated == expected or (found is not None and math.isclose(found, expected, rel_tol=1e-12, abs_tol=1e-12))
    if isinstance(expected, dict):
        has_the_keys = isinstance(stated, dict) and stated.keys() == expected.keys()
        return has_the_keys and all(_is_close(stated[name], value) for name, value in expected.items())
    if isinstance(expected, list | tuple):
        is_as_long = isinstance(stated, list | tuple) and len(stated) == len(expected)
        return is_as_long and all(map(_is_close, stated, expected))
    return bool(stated == expected)


def refuse_newer_files(run: Path) -> None:
    """Raise `NewerFormat` if any log or score of a run, complete or not, is in a later format."""
    root = Folder(run, KeyRedactor())
    for task in (root / name for name, is_folder in root.names().items() if is_folder and is_plain_name(name)):
        _refuse_newer_file(task, EVENTS, EVENT_FORMAT)
        for score in score_folders(task):
            for name, newest in _FILES_OF_A_SCORE.items():
                _refuse_newer_file(task / score, name, newest)


def _refuse_newer_file(folder: Folder, name: str, newest: int) -> None:
    """Logs only grow, so it is enough to look at their two ends."""
    ends = b""
    with suppress(Unreadable), folder.open(name) as file:
        ends = file.raw_at(0, _HEAD)
        if name.endswith(".jsonl"):
            tail = file.raw_at(max(0, file.size - _TAIL), _TAIL)
            ends += b"\n" + (tail.partition(b"\n")[2] if file.size > _TAIL else tail)
    if (found := max(map(int, _FORMAT.findall(ends)), default=0)) > newest:
        raise NewerFormat(folder.path / name, found, newest)


class LaterRelease(NewerFormat):
    """A later release has worked on a run, so its settings and its plugins' files may mean nothing here."""

    def __init__(self, run: Path, release: str, own: str) -> None:
        Unreadable.__init__(self, run, release, own)

    def __str__(self) -> str:
        return "{} was run by Playfield {}, and this is {}. Upgrade it.".format(*self.args)


class _Release(msgspec.Struct):
    playfield: str


class _Releases(msgspec.Struct):
    """The part of `run.json` that every release will write alike."""

    versions: _Release
    resumed: list[_Release] = []


def _major_minor(release: str) -> list[int]:
    return [int(part) for part in re.findall("[0-9]{1,9}", release)[:2]]
