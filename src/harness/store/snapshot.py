"""Freezes a controller: the copy that is scored, and that the record keeps."""

import hashlib
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path

from harness.errors import Refusal
from harness.store.files import hash_file, hash_tree
from harness.store.needs import LARGEST_SOURCE, find_needs
from harness.store.receipt import list_files
from harness.store.untrusted import MOST_ENTRIES, Entry, UntrustedFolder

ENTRY = "solution.py"
MOST_FILES = 2000
_LARGE = 1 << 20
_MOST_PRELOADED = 100  # The names must fit in one message to the keeper.


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    hashes: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """Files that were not copied, each with the reason."""
    libraries: list[str] = field(default_factory=list)
    """What the sandbox imports once, before it forks."""
    sources: list[str] = field(default_factory=list)
    """What it compiles once."""
    module: str = ENTRY.removesuffix(".py")

    @property
    def sha256(self) -> str:
        return hash_tree(self.hashes)

    def copy_to(self, folder: Path) -> "Snapshot":
        shutil.copytree(self.folder, folder, copy_function=_copy_or_share)
        return replace(self, folder=folder)


def _copy_or_share(source: str, target: str) -> None:
    """Large files, such as weights, are stored once however many scores use them."""
    if os.path.getsize(source) >= _LARGE:
        with suppress(OSError):
            os.link(source, target)
            return
    shutil.copy(source, target)


def reopen_snapshot(folder: Path) -> Snapshot:
    """A copy that was frozen earlier, with the hashes that its files have now."""
    untrusted = UntrustedFolder(folder)
    entries = untrusted.entries()
    hashes = {path: hash_file(folder / path) for path in list_files(folder)}
    if ENTRY not in entries:
        return Snapshot(folder, hashes)
    needs = find_needs(ENTRY, entries, lambda path: _source(untrusted, path, entries[path]))
    return Snapshot(folder, hashes, {}, sorted(needs.libraries)[:_MOST_PRELOADED], _sources(needs.modules, entries))


def _sources(modules: list[str], entries: dict[str, Entry]) -> list[str]:
    modules = modules[:_MOST_PRELOADED]
    sizes = accumulate(entries[path].size for path in modules)
    return [path for path, size in zip(modules, sizes, strict=True) if size <= 1 << 20]


def empty_snapshot(target: Path) -> Snapshot:
    _make_folder(target)
    return Snapshot(target)


class Selection:
    """The files of a controller: a whole folder, or `only` one file with what it imports or names.

    What the solution imports or names must come along, or the whole is refused. Anything else that
    can't is left out.
    """

    def __init__(
        self, root: Path, max_size_mb: int, *, only: str | None = None, excluded: Collection[Path] = ()
    ) -> None:
        self._root = root
        self._folder = folder = UntrustedFolder(root, excluded)
        self._entries = entries = folder.entries()
        self._entry = only or ENTRY
        if self._entry not in entries:
            crowd = f" among the first {MOST_ENTRIES:,} files" if folder.is_cut_short else ""
            raise Refusal(f"there is no file {self._entry}{crowd}. Write one that defines get_controller().")
        if self._entry != ENTRY:
            entries.pop(ENTRY, None)  # The entry is stored under this name.
        self._needs = needs = find_needs(self._entry, entries, lambda path: _source(folder, path, entries[path]))
        if self._entry != ENTRY and any(name.partition(".")[0] == Snapshot.module for name in needs.libraries):
            raise Refusal(f"{self._entry} is scored as {ENTRY}, so it can't import that name. Rename the other file.")
        self._required = {*needs.modules, *needs.named}
        optional = needs.matched if only else {path for path in entries if not Path(path).name.startswith(".")}
        self.chosen, self.left_out = _choose(entries, self._required, optional - self._required, max_size_mb)
        if folder.is_cut_short and not only:
            self.left_out["some files"] = f"past the first {MOST_ENTRIES:,}"
        if only and (unread := [path for path in needs.modules if entries[path].size > LARGEST_SOURCE]):
            self.left_out[f"whatever {unread[0]} needs"] = "it is too large to be parsed, so give its folder"

    def freeze(self, target: Path, *, link: bool = False) -> Snapshot:
        """Make the copy. After a refusal, none of it is left. `link` is for a folder that no agent can write to."""
        hashes, left_out = {}, dict(self.left_out)
        _make_folder(target)
        for path in self.chosen:
            stored = self._stored_name(path)
            try:
                size = self._entries[path].size
                is_linked = link and size >= _LARGE and _link(self._root / path, target / stored)
                hashes[stored] = (
                    hash_file(target / stored) if is_linked else _copy(self._folder, path, size, target / stored)
                )
            except _Unreadable as error:
                if path in self._required:
                    shutil.rmtree(target)
                    raise Refusal(f"{path} {error}. Make it an ordinary, readable file.") from error
                left_out[path] = str(error)
        sources = [self._stored_name(path) for path in _sources(self._needs.modules, self._entries)]
        return Snapshot(target, hashes, left_out, sorted(self._needs.libraries)[:_MOST_PRELOADED], sources)

    def _stored_name(self, path: str) -> str:
        return ENTRY if path == self._entry else path


def _source(folder: UntrustedFolder, path: str, entry: Entry) -> bytes:
    if entry.objection or entry.size > LARGEST_SOURCE:
        return b""
    try:
        with folder.open(path) as file:
            return file.read(LARGEST_SOURCE)
    except OSError:
        return b""  # Copying it will fail too, and say why.


def _choose(
    entries: dict[str, Entry], required: set[str], optional: set[str], max_size_mb: int
) -> tuple[list[str], dict[str, str]]:
    for path in sorted(required):
        if objection := entries[path].objection:
            raise Refusal(f"{path!r} is {objection}, and the solution uses it. Put an ordinary file in its place.")
    room = (max_size_mb << 20) - sum(entries[path].size for path in required)
    limit = f"the limit of {max_size_mb} MB (controller.max_size_mb)"
    if room < 0:
        largest = max(sorted(required), key=lambda path: entries[path].size)
        raise Refusal(
            f"the solution's files are over {limit}; {largest} has {entries[largest].size / (1 << 20):,.1f} MB. "
            "Make them smaller."
        )
    if len(required) > MOST_FILES:
        raise Refusal(f"the solution uses {len(required):,} files, and the limit is {MOST_FILES:,}. Combine some.")
    chosen, left_out = sorted(required), {}
    for path in sorted(optional, key=lambda path: (path.count("/"), entries[path].size, path)):
        if objection := entries[path].objection:
            left_out[path] = objection
        elif len(chosen) >= MOST_FILES:
            left_out[path] = f"past the limit of {MOST_FILES:,} files"
        elif entries[path].size > room:
            left_out[path] = f"past {limit}"
        else:
            chosen.append(path)
            room -= entries[path].size
    return chosen, left_out


class _Unreadable(Exception):
    """The source is at fault, and not the disk that we write to."""


def _copy(folder: UntrustedFolder, path: str, size: int, target: Path) -> str:
    """Copy no more than the size that was listed, however the file grows meanwhile."""
    try:
        source = folder.open(path)
    except OSError as error:
        raise _Unreadable(f"cannot be read ({error.strerror})") from error
    _make_folder(target.parent)
    digest = hashlib.sha256()
    with source, target.open("xb") as copy:
        while chunk := source.read(min(size, 1 << 20)):
            size -= len(chunk)
            digest.update(chunk)
            copy.write(chunk)
        # Readable by all, as a sandbox under root runs as another user.
        os.fchmod(copy.fileno(), 0o755 if os.fstat(source.fileno()).st_mode & 0o100 else 0o644)
        copy.flush()
        os.fsync(copy.fileno())
    return digest.hexdigest()


def _link(source: Path, target: Path) -> bool:
    """Read-only, so that a change to the other name can't alter the record by accident."""
    _make_folder(target.parent)
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        return False
    target.chmod(0o444)
    return True


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir()
        path.chmod(0o755)
