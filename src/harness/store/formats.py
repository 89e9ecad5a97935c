"""Finds out, before anything is judged or written, whether a later Playfield has been at a run."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from harness.engine import episode
from harness.errors import InputError, NewerFormat
from harness.store import events, receipt, summary
from harness.store.files import MALFORMED

_OF_A_SCORE = {receipt.SUMMARY: summary.FORMAT, receipt.RECEIPT: receipt.FORMAT, receipt.EPISODES: episode.FORMAT}
_FORMAT = re.compile(rb'(?m)^\{\s*"format": ?([0-9]{1,9})[,}\s]')
"""`format` is the first key of every document and line, and will stay so."""
_HEAD, _TAIL = 64, 256 << 10


def refuse_newer_files(run: Path) -> None:
    """Logs only grow, so their two ends tell."""
    for path, newest in _files(run):
        with suppress(OSError):
            if not stat.S_ISREG(path.lstat().st_mode):
                continue
            with path.open("rb") as file:
                ends = file.read(_HEAD)
                if path.suffix == ".jsonl":
                    if file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL)):
                        file.readline(_TAIL)
                    ends += b"\n" + file.read(_TAIL)
            if (found := max(map(int, _FORMAT.findall(ends)), default=0)) > newest:
                raise NewerFormat(path, found, newest)


def _files(run: Path) -> Iterator[tuple[Path, int]]:
    yield from ((log, events.FORMAT) for log in run.glob(f"*/{events.EVENTS}"))
    for score in (folder for pattern in receipt.SCORES for folder in run.glob(f"*/{pattern}")):
        yield from ((score / name, newest) for name, newest in _OF_A_SCORE.items())


def refuse_later_release(run: Path, record: dict[str, Any]) -> None:
    """It may have settings, and its plugins files, that mean nothing here. A patch release changes neither."""
    own = version("playfield")
    with suppress(*MALFORMED):
        for entry in (record["versions"], *record.get("resumed", ())):
            if _release(entry["playfield"]) > _release(own):
                raise InputError(
                    f"{run} was run by Playfield {entry['playfield'][:40]}, and this is {own}. Upgrade it."
                )


def _release(name: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", name)[:2]]
