"""Under root, a sandbox runs as a user of its own: the kernel caps no process count for root."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

_LOWEST_SPARE_ID = 30000


def spare_user_id() -> int | None:
    """An id that nobody uses, or None if we are not root, or are root over no other ids."""
    if os.geteuid() != 0:
        return None
    import pwd  # Windows has none, and reads runs all the same.

    lines = Path("/proc/self/uid_map").read_text().splitlines()
    first, _, count = max((tuple(map(int, line.split())) for line in lines), key=lambda row: row[2])
    end = min(first + count, 1 << 31) - 2
    # The upper half, away from the ids that are handed to people and to containers.
    lowest = max(first, end // 2)
    if lowest < _LOWEST_SPARE_ID or lowest >= end:
        return None
    while True:
        candidate = lowest + secrets.randbelow(end - lowest)
        try:
            pwd.getpwuid(candidate)
        except KeyError:
            return candidate


def hand_over(folder: Path, user: int, group: int) -> None:
    """Change the owner of a tree in which nothing is running. Links are not followed."""
    os.chown(folder, user, group)
    pending = [str(folder)]
    while pending:
        # What lies deeper than the longest path keeps its owner, and is never read either.
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                # The kernel clears set-user-ID bits here, so no program of the agent's becomes root's.
                os.chown(entry.path, user, group, follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
