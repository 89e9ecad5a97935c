"""Where Playfield keeps things outside run folders."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the configs inside the package; a checkout has them at its top.
BUILTIN_CONFIGS = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"

_SCRATCH_PREFIX = "playfield-scratch-"
_LONGEST_SCRATCH_ROOT = 60  # A Unix socket's whole path must fit in 107 bytes.


def config_folder() -> Path:
    return platformdirs.user_config_path("playfield")


def cache_folder() -> Path:
    return platformdirs.user_cache_path("playfield")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder. One that a killed process left is removed by a later call."""
    root = tempfile.gettempdir()
    if len(os.fsencode(root)) > _LONGEST_SCRATCH_ROOT:
        root = "/tmp"
    _remove_abandoned(Path(root))
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=root, ignore_cleanup_errors=True) as name:
        holder = os.open(name, os.O_RDONLY)
        try:
            with suppress(OSError):  # Where folders can't be locked, none is ever seen as abandoned.
                fcntl.flock(holder, fcntl.LOCK_EX)
            yield Path(name).resolve()
        finally:
            os.close(holder)


def _remove_abandoned(root: Path) -> None:
    for folder in root.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                status = os.fstat(descriptor)
                # The age keeps us from a folder whose maker has not locked it yet.
                if status.st_uid == os.getuid() and time.time() - status.st_mtime > 60:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
            finally:
                os.close(descriptor)
