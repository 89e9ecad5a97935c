"""The bubblewrap back end: private namespaces, an allow-list of mounts and a system call filter."""

import marshal
import os
import pwd
import re
import secrets
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from importlib.util import MAGIC_NUMBER
from io import FileIO
from pathlib import Path

from harness.errors import SandboxError
from harness.sandbox import cores, seccomp
from harness.sandbox import mounts as gpu
from harness.sandbox.mounts import View
from harness.sandbox.policy import INSIDE_PACKAGE, INSTALL_BUBBLEWRAP, Backend, Launch, Policy, explain_refusal

_LOWEST_SPARE_ID = 30000


def spare_user_id() -> int | None:
    """Return a user id that nobody uses. Return None if we are not root, or are root over no other ids."""
    if os.geteuid() != 0:
        return None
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


_FOLDERS = {"agent": "/workspace", "controller": "/controller"}
_KEEPER_PATH = "/run/playfield"
_API_SOCKET = f"{_KEEPER_PATH}/api.sock"
_RELAY_SOCKET, _LOGIN, _HOME = (f"{_KEEPER_PATH}/{name}" for name in ("model.sock", "login", "home"))
_UNCHECKED_PYC = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # The header of PEP 552.
_TEMPORARY = ("/tmp", "/dev/shm")


class Bubblewrap(Backend):
    """Confines code in its own namespaces, with an allow-list of mounts."""

    name = "bubblewrap"

    def __init__(self, view: View) -> None:
        program = shutil.which("bwrap")
        if program is None:
            raise SandboxError(f"the sandbox needs bubblewrap, and `bwrap` is not on PATH. {INSTALL_BUBBLEWRAP}")
        self._program, self._view = program, view
        printed = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
        self.version = tuple(map(int, re.findall(r"\d+", printed)))

    def explain(self, complaint: str) -> str:
        return explain_refusal(complaint)

    def prepare(self, policy: Policy, cleanup: ExitStack) -> Launch:
        files: list[FileIO] = []

        def passed(content: bytes) -> str:
            files.append(file := cleanup.enter_context(FileIO(os.memfd_create("sandbox"))))
            os.pwrite(file.fileno(), content, 0)
            return str(file.fileno())

        is_agent, user = policy.role == "agent", spare_user_id()
        if user is not None and is_agent:
            for own in filter(None, (policy.folder, policy.home, policy.login)):
                cleanup.callback(hand_over, own, os.geteuid(), os.getegid())
                hand_over(own, user, user)

        # No --die-with-parent: it fires when the spawning thread ends. The keeper watches its socket.
        command = [self._program, "--as-pid-1", "--new-session", "--hostname", "sandbox", "--chdir", "/"]
        command += ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"]
        command += ["--unshare-user", "--cap-drop", "ALL"] if user is None else []
        command += ["--seccomp", passed(seccomp.for_every_sandbox(ip_sockets=is_agent))]
        command += ["--proc", "/proc", "--dev", "/dev"]
        for folder in _TEMPORARY:
            command += ["--size", str(policy.caps.memory_mb << 20)] if self.version >= (0, 7) else []
            command += ["--perms", "1777", "--tmpfs", folder]
        for path, content in _own_files(user).items():
            command += ["--dir", os.path.dirname(path), "--perms", "0444", "--file", passed(content), path]
        shields = self._shields(policy.readable)
        command += self._view_arguments(shields, policy.readable)
        command += ["--bind" if is_agent else "--ro-bind", str(policy.folder), _FOLDERS[policy.role]]
        command += ["--ro-bind", str(policy.api_socket), _API_SOCKET] if policy.api_socket else []
        command += ["--ro-bind", str(policy.relay.socket), _RELAY_SOCKET] if policy.relay else []
        command += ["--bind", str(policy.home), _HOME] if policy.home else []
        command += ["--bind", str(policy.login), _LOGIN] if policy.login else []
        command += gpu.mounts() if policy.gpu else []
        for path, content in cores.listings(policy).items():
            command += ["--perms", "0444", "--ro-bind-data", passed(content), path]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "--"]
        if user is not None:
            command += ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
            command += ["--inh-caps=-all", "--bounding-set=-all", "--"]
        # TMPDIR is promised empty, so it is the folder that has no mount in it.
        temporary = sorted(_TEMPORARY, key=lambda folder: any(str(s.parent) == folder for s in shields))
        return Launch(
            command,
            files,
            _KEEPER_PATH,
            _FOLDERS[policy.role],
            temporary,
            _API_SOCKET if policy.api_socket else None,
            _HOME if policy.home else None,
            _LOGIN if policy.login else None,
            _RELAY_SOCKET if policy.relay else None,
        )

    def _shields(self, readable: Sequence[Path]) -> set[Path]:
        """Return the folders in /tmp or /dev/shm that lead to something visible, and so must not be writable."""
        return {
            Path(folder, path.relative_to(folder).parts[0])
            for folder in _TEMPORARY
            for path in (*self._view.visible, *self._view.links, *readable)
            if Path(folder) in path.parents
        }

    def _view_arguments(self, shields: set[Path], readable: Sequence[Path]) -> list[str]:
        view = self._view
        covers = {*(shields - {*view.visible, *view.links}), *filter(Path.is_dir, view.masked)} - {*readable}
        mounts = {path: ["--symlink", target] for path, target in view.links.items()}
        mounts |= {path: ["--ro-bind", str(path)] for path in view.visible}
        mounts |= {path: ["--ro-bind", os.devnull] for path in view.masked}
        mounts |= {path: ["--tmpfs"] for path in covers}
        mounts |= {path: ["--ro-bind", str(path)] for path in readable}
        # In this order, what lies deeper is mounted later, and wins.
        arguments = [word for path in sorted(mounts) for word in ("--dir", str(path.parent), *mounts[path], str(path))]
        return arguments + [word for folder in sorted(covers) for word in ("--remount-ro", str(folder))]


@cache
def _inside_package() -> dict[str, bytes]:
    """Return the keeper's files, with their bytecode, which each sandbox would otherwise have to compile."""
    files = {}
    for source in INSIDE_PACKAGE.glob("*.py"):
        path = f"{_KEEPER_PATH}/_inside/{source.name}"
        files[path] = source.read_bytes()
        bytecode = f"{_KEEPER_PATH}/_inside/__pycache__/{source.stem}.{sys.implementation.cache_tag}.pyc"
        files[bytecode] = _UNCHECKED_PYC + marshal.dumps(compile(files[path], path, "exec", optimize=0))
    return files


def _own_files(user: int | None) -> dict[str, bytes]:
    uid, gid = (os.getuid(), os.getgid()) if user is None else (user, user)
    return _inside_package() | {
        # Some agent programs run their model's commands in the shell that is named here.
        "/etc/passwd": f"player:x:{uid}:{gid}::/tmp:/bin/bash\n".encode(),
        "/etc/group": f"player:x:{gid}:\n".encode(),
        "/etc/hosts": b"127.0.0.1 localhost sandbox\n::1 localhost\n",
    }
