"""Training data that was made elsewhere, against the scored starts."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from harness.audit.checks import Check
from harness.audit.effort import Effort
from harness.audit.reading import File, open_regular
from harness.audit.report import counted
from harness.audit.search import Search
from harness.audit.sightings import Targets
from harness.errors import InputError

_PLACE = "the corpus"
NO_FINDER = "this problem cannot recognise its boards in text"


def require_corpus(paths: Sequence[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise InputError(f"--corpus: {path} does not exist. Give a text or JSONL file, or a folder of them.")
        if not path.is_file() and not path.is_dir():
            raise InputError(f"--corpus: {path} is not a file or a folder. Save its content to a file.")
        if not os.access(path, os.R_OK):
            raise InputError(f"--corpus: {path} cannot be read. Check its permissions.")


def check_corpus(paths: Sequence[Path], targets: Targets) -> Check:
    if targets.finder is None:
        return Check("corpus", NO_FINDER, made=False)
    search = Search(targets, None, Effort(None))
    search.through(_PLACE, (file for path in paths for file in _files(path)))
    boards = targets.places[_PLACE].boards
    detail = f"{counted(boards, 'board')} in {search.extent}{search.not_searched}"
    if not boards:  # More likely a notation that is not known here than training data without a board.
        detail = f"no board of this task was recognised in {search.extent}{search.not_searched}"
    return Check("corpus", detail, [*targets.findings(_PLACE)], made=bool(boards) and not search.gaps)


def _files(path: Path) -> Iterator[File]:
    """The user named these, and a download cache is made of links, so links are followed."""
    if not path.is_dir():
        yield _file(path)
        return
    visited: set[str] = set()
    unlisted: list[OSError] = []
    for parent, folders, names in os.walk(path, onerror=unlisted.append, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name for name in sorted(folders) if name != ".git" and os.path.realpath(Path(parent, name)) not in visited
        ]
        files = (Path(parent, name) for name in sorted(names))
        yield from (_file(file) for file in files if file.is_file() or not file.exists())
    yield from (_file(Path(error.filename)) for error in unlisted)


def _file(path: Path) -> File:
    return File(str(path), partial(open_regular, path))
