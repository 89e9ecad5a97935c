"""Measures and ends the processes below the keeper."""

import os
import signal
from contextlib import suppress

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def _read(path: str) -> bytes:
    """A /proc file, or nothing if its process has just gone."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 14)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _stat(path: str) -> list[bytes]:
    """The fields of a stat file that follow the name: state, parent, ..."""
    return _read(f"{path}/stat").rpartition(b")")[2].split()


def _threads(pid: int) -> list[str]:
    try:
        return [f"/proc/{pid}/task/{name}" for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def descendants() -> dict[int, list[bytes]]:
    """The stat fields of every process below this one. Orphans count: the keeper adopts them."""
    me = os.getpid()
    table = {int(name): _stat(f"/proc/{name}") for name in os.listdir("/proc") if name.isdigit()}
    table = {pid: fields for pid, fields in table.items() if fields and pid != me}
    if me == 1:
        return table
    found: dict[int, list[bytes]] = {}
    parents = {me}
    while parents:
        parents = {pid for pid, fields in table.items() if int(fields[1]) in parents and pid not in found}
        found.update((pid, table[pid]) for pid in parents)
    return found


def cpu_seconds(fields: list[bytes]) -> tuple[float, float]:
    """A process's own CPU time, and that of the children that it has waited for."""
    user, system, children_user, children_system = map(int, fields[11:15])
    return (user + system) / _TICKS_PER_SECOND, (children_user + children_system) / _TICKS_PER_SECOND


def resident_bytes(pid: int) -> int:
    """Resident memory that no file on disk backs."""
    status = _read(f"/proc/{pid}/status")
    if b"\nRssAnon:" not in status:
        # A process whose first thread has ended shows its memory only under the others.
        status = max((_read(f"{thread}/status") for thread in _threads(pid)), key=len, default=b"")
    lines = (line for line in status.split(b"\n") if line.startswith((b"RssAnon:", b"RssShmem:")))
    return sum(int(line.split()[1]) for line in lines) << 10


def proportional_bytes(pid: int) -> int:
    """The same, with each page divided among those who share it. Slower, and a process can refuse it."""
    lines = _read(f"/proc/{pid}/smaps_rollup").split(b"\n")
    shares = [int(line.split()[1]) for line in lines if line.startswith((b"Pss_Anon:", b"Pss_Shmem:"))]
    return sum(shares) << 10 if shares else resident_bytes(pid)


def any_runnable() -> bool:
    """Whether any thread is running or waiting for a core, rather than asleep or stopped."""
    return any(_stat(thread)[:1] == [b"R"] for pid in descendants() for thread in _threads(pid))


def kill_all() -> None:
    if os.getpid() == 1 and os.getppid() == 0:
        # As the first process of a PID namespace, this reaches that namespace and nothing else.
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        return
    for pid in descendants():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
