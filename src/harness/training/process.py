"""A trainer's process, which ends with the harness however that ends."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from harness.errors import PlayfieldError
from harness.sandbox._inside.processes import proportional_bytes, resident_bytes
from harness.settings import Limits
from harness.splits.key import KEY_VARIABLE
from harness.training.channel import Channel

# Leads the trainer's process group. Its input ends when the harness closes it or dies, and it then ends that group.
_WARDEN = 'trap "" HUP INT TERM; read -r _; kill -s KILL -- -$$'
_SECONDS_TO_LEAVE = 30


def environment_without_key(additions: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in {**os.environ, **additions}.items() if name != KEY_VARIABLE}


class TrainerProcess:
    def __init__(self, environment: Mapping[str, str], on_line: Callable[[str], None]) -> None:
        variables = environment_without_key(environment)
        self._warden = subprocess.Popen(
            ["/bin/sh", "-c", _WARDEN], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env={}, process_group=0
        )
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                # -P keeps the working folder, where a user may have a jax.py, off the module path.
                [sys.executable, "-P", "-u", "-m", "harness.training.child", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=variables,
                pass_fds=[theirs.fileno()],
                process_group=self._warden.pid,
            )
        self.channel = Channel(ours)
        self._relay = threading.Thread(target=self._relay_output, args=(on_line,), daemon=True)
        self._relay.start()

    def _relay_output(self, on_line: Callable[[str], None]) -> None:
        assert self._child.stdout
        with self._child.stdout as output:
            while line := output.readline(1 << 14):
                with suppress(OSError):  # A full disk must not leave the trainer blocked on its output.
                    on_line(line.decode(errors="replace").rstrip())

    def status(self, seconds: float = 0) -> int | None:
        """Its exit status, if it ends within some seconds."""
        with suppress(subprocess.TimeoutExpired):
            return self._child.wait(seconds)
        return None

    def check_caps(self, limits: Limits) -> None:
        members, most_bytes = self._members(), limits.agent_memory_mb << 20
        if len(members) > limits.agent_max_processes:
            raise PlayfieldError(f"the trainer has {len(members)} processes. Raise limits.agent_max_processes.")
        # The first sum is quick, and counts shared pages more than once.
        if sum(map(resident_bytes, members)) > most_bytes and sum(map(proportional_bytes, members)) > most_bytes:
            raise PlayfieldError(
                f"the trainer needs more than {limits.agent_memory_mb} MB. Raise limits.agent_memory_mb."
            )

    def _members(self) -> list[int]:
        """The living processes of the group, but for the warden."""
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError, ValueError):
                state, _, group = stat.read_bytes().rpartition(b")")[2].split()[:3]
                if int(group) == self._warden.pid != int(stat.parent.name) and state != b"Z":
                    found.append(int(stat.parent.name))
        return found

    def close(self) -> None:
        """End all of it, and wait: only then is its GPU free."""
        self._warden.communicate()
        self._child.kill()
        self._child.wait()
        deadline = time.monotonic() + _SECONDS_TO_LEAVE
        while self._members() and time.monotonic() < deadline:
            time.sleep(0.02)
        self._relay.join(1)
        self.channel.close()
