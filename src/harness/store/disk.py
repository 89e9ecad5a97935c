"""Tells a full disk from other faults."""

import errno
import tempfile
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_TRIAL_BYTES = 1 << 16


def is_full(folder: Path) -> bool:
    """Found by writing, since a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        return error.errno in _NO_ROOM
    return False


def require_room(folder: Path) -> None:
    """An agent's command that failed for want of room must not pass for the agent's own failure."""
    if is_full(folder):
        raise OSError(errno.ENOSPC, "No space left on device", str(folder))


def lack_of_room(error: BaseException, folder: Path) -> str | None:
    """What to tell the user, if a full disk is behind this error. Libraries have their own words for it."""
    if is_full(folder):
        return f"the disk or quota that holds {folder} is full. Make room"
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return f"a disk or quota was full ({error}). Make room"
    return None
