"""The part of the machine that a sandbox can read: system programs and this Python, less all secrets."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_SYSTEM_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SYSTEM = [
    *(f"{root}/{part}" for root in ("/usr", "/usr/local") for part in _SYSTEM_PARTS),
    *("/etc/alternatives", "/etc/ld.so.cache", "/sys/devices/system/cpu"),
]
_TOP_LEVEL_LINKS = ("/bin", "/sbin", "/lib", "/lib32", "/lib64")
# Not the whole prefix: it can be a project's folder, or hold other environments.
_PYTHON_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


@dataclass(frozen=True)
class View:
    visible: list[Path]
    """Mounted read-only, each at its own path."""
    links: dict[Path, str]
    masked: list[Path]
    """Beneath something visible, and covered up."""


def library_folders() -> list[str]:
    """Where this Python finds installed packages. Folders that editable installs add are not among them."""
    return [entry for entry in sys.path if os.path.basename(entry) in _PACKAGE_FOLDERS and os.path.isdir(entry)]


def plan_view(read_only: Collection[Path], secrets: Iterable[Path], hidden_packages: Collection[str]) -> View:
    links = {Path(path): os.readlink(path) for path in _TOP_LEVEL_LINKS if os.path.islink(path)}
    prefixes = {path for prefix in (sys.prefix, sys.base_prefix) for path in (prefix, os.path.realpath(prefix))}
    wanted = [*_SYSTEM, *_TOP_LEVEL_LINKS, *library_folders(), *map(str, read_only)]
    wanted += [os.path.join(prefix, part) for prefix in prefixes for part in _PYTHON_PARTS]
    existing = {Path(path) for path in wanted if os.path.exists(path)}
    visible = _outermost(path for path in existing if not _is_beneath(path, links))

    hop = Path(sys.executable)
    while hop.is_symlink():  # The way to the interpreter can lead through folders that stay hidden.
        if not _is_beneath(hop, [*visible, *links]):
            links[hop] = os.path.realpath(hop)
        hop = Path(os.path.normpath(hop.parent / os.readlink(hop)))
    if not _is_beneath(hop, [*visible, *links]):
        visible.append(hop)

    copies = _installed_copies(hidden_packages, prefixes, read_only)
    hidden = {path.resolve() for path in (*secrets, *copies) if os.path.exists(path)}
    masked = [
        root / path.relative_to(real_root)
        for root, real_root in ((root, root.resolve()) for root in visible)
        for path in hidden
        if path.is_relative_to(real_root)
    ]
    return View(visible, links, _outermost(masked))


def _installed_copies(packages: Collection[str], prefixes: Iterable[str], read_only: Iterable[Path]) -> Iterator[Path]:
    """Every copy of these packages that a sandbox could reach, other Pythons' included."""
    shared = list(read_only)  # Each may be a folder of packages, or a whole environment.
    folders = {*library_folders(), *(str(folder) for folder in shared if folder.name in _PACKAGE_FOLDERS)}
    for prefix in [*map(Path, [*prefixes, "/usr", "/usr/local"]), *shared]:
        folders.update(map(str, prefix.glob("lib*/python3*/*-packages")))
    for folder in map(Path, (*folders, *filter(None, sys.path))):
        for package in packages:
            yield from (folder / package, folder / f"{package}.py")
            yield from (folder / "__pycache__").glob(f"{package}.*.pyc")


def _is_beneath(path: Path, roots: Iterable[Path]) -> bool:
    return any(path.is_relative_to(root) for root in roots)


def _outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not _is_beneath(path, kept):
            kept.append(path)
    return kept
