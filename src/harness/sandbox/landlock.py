"""The Landlock back end, for machines that deny namespaces. It needs no privilege and no other program."""

import os
import stat
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import Any

from harness.errors import SandboxError
from harness.paths import scratch_folder
from harness.sandbox import cores, mounts, seccomp
from harness.sandbox._inside import kernel
from harness.sandbox._inside.kernel import DEVICE, LIST, OVERWRITE, OWN, READ
from harness.sandbox.mounts import View
from harness.sandbox.policy import INSIDE_PACKAGE, Backend, Launch, Policy

OLDEST_ABI = 2  # Under ABI 1 no file can be moved from one folder to another.

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# Under bubblewrap these are absent or made up. Here programs see that they exist, and fail if they can't read them.
_SETTINGS = (
    *("passwd", "group", "hosts", "localtime", "timezone", "mime.types", "os-release", "fonts", "bash.bashrc"),
    *("ssl/openssl.cnf", "ssl/certs", "ssl/cert.pem", "ca-certificates/extracted"),
    *("pki/tls/openssl.cnf", "pki/ca-trust/extracted", "crypto-policies"),
)
_DEVICE_LINKS = ("/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_PROC_LINKS = ("/proc/self", "/proc/thread-self", "/proc/mounts")
# All that a controller sees of /proc, besides its own processes.
_ABOUT_THE_MACHINE = (
    *("cpuinfo", "meminfo", "stat", "vmstat", "loadavg", "uptime", "version", "filesystems", "cgroups"),
    *("sys/vm", "sys/kernel", "sys/fs", "devices", "modules", "driver"),
)

WEAKER = (
    "An agent can see the size and times of any file whose path it guesses, but not its contents.",
    "A controller that races two threads against the warden can tell whether a path that it guesses exists.",
    "Processes and temporary files are capped by sampling, so a burst can overshoot.",
    "The gateway listens on this machine's loopback interface, where only its token keeps other users out.",
    "If the warden and the keeper are killed at the same moment, what a job started can outlive them.",
)


class Landlock(Backend):
    """Confines code with Landlock and seccomp, and with a warden process for the calls that neither can judge."""

    has_own_network = False

    def __init__(self, view: View, abi: int | None = None) -> None:
        """Use the newest Landlock ABI that the kernel offers, or imitate the older `abi`."""
        offered = kernel.landlock_abi()
        self.abi = min(offered, abi or offered)
        if self.abi < OLDEST_ABI:
            found = f"only ABI {self.abi}" if self.abi else "none, or a container denies it"
            raise SandboxError(
                f"it needs Landlock ABI {OLDEST_ABI} (Linux 5.19, with landlock in lsm=), and this kernel has {found}."
            )
        self.name = f"landlock-abi{self.abi}"
        self._view = view

    def prepare(self, policy: Policy, cleanup: ExitStack) -> Launch:
        scratch = cleanup.enter_context(scratch_folder())
        temporary, shared_memory, made_up = (scratch / name for name in ("tmp", "shm", "cores"))
        for one in (temporary, shared_memory, made_up):
            one.mkdir(0o700)
        is_agent, folder = policy.role == "agent", policy.folder.resolve()
        lasting = [path.resolve() for path in (folder if is_agent else None, policy.home, policy.login) if path]
        writable = [*lasting, temporary, shared_memory]
        redirects = {"/dev/shm": shared_memory} | ({} if is_agent else {"/tmp": temporary, "/controller": folder})
        for path, content in cores.listings(policy).items():
            redirects[path] = made_up / os.path.basename(path)
            redirects[path].write_bytes(content)
        own_rules = [(folder, READ), (made_up, READ), *((path, OWN) for path in writable)]
        rules = [*self._shared_rules(scratch.parent), *((path.resolve(), READ) for path in policy.readable), *own_rules]
        if policy.gpu:
            rules += [(path, DEVICE) for path in mounts.devices()] + [
                (path.resolve(), READ) for path in mounts.readable()
            ]
        # The keeper watches its jobs through /proc. CUDA names its threads there.
        in_proc = READ | (OVERWRITE if policy.gpu else 0)
        ruleset = cleanup.enter_context(FileIO(kernel.ruleset(self.abi, [*rules, ("/proc", in_proc)])))

        # Layers intersect, so a job's own needs only to leave out /proc, where the warden opens files for it.
        tops = {"/" + path.parts[1] for path, _ in rules} - {"/proc"}
        # CUDA listens on a Unix socket. With no relay there are no IP sockets, which must never listen.
        listens = policy.gpu and not policy.relay
        filters = [
            seccomp.for_every_sandbox(ip_sockets=policy.relay is not None),
            seccomp.without_namespaces(self.abi, listens=listens),
        ]
        ward = {
            "abi": self.abi,
            "ruleset": ruleset.fileno(),
            "filters": [one.hex() for one in filters],
            "job_rules": [(top, OWN | DEVICE) for top in sorted(tops)],
            "job_in_proc": in_proc,
            "job_filter": seccomp.for_a_warded_job(self.abi, hides_names=not is_agent, listens=listens).hex(),
            "calls": seccomp.numbers(f"seccomp {seccomp.ASKED}"),
            "scratch": str(scratch),
            "writable": [*map(str, writable)],
            "redirects": {path: str(target) for path, target in redirects.items()},
            "redirected_rules": [(str(path), rights) for path, rights in own_rules],
            "watched": ["/proc", "/dev/fd", *redirects] if is_agent else [""],
            **self._names_to_show(policy, [path for path, _ in own_rules], scratch.parent),
            "socket": policy.api_socket and str(policy.api_socket),
            "port": policy.relay and policy.relay.port,
        }
        return Launch(
            wrapper=[],
            files=[ruleset],
            keeper_path=str(INSIDE_PACKAGE.parent),
            folder=str(folder),
            temporary=[str(temporary), str(shared_memory)],
            api_socket=str(policy.api_socket) if policy.api_socket else None,
            home=str(policy.home.resolve()) if policy.home else None,
            login=str(policy.login.resolve()) if policy.login else None,
            ward=ward,
            # Git stops at a file that it can see and can't read.
            environment={"GIT_CONFIG_NOSYSTEM": "1", "GIT_CEILING_DIRECTORIES": str(folder.parent)},
        )

    def _names_to_show(self, policy: Policy, own: list[Path], scratch_root: Path) -> dict[str, Any]:
        """Return which trees a job may know about, and the folders and links that lead to them."""
        if policy.role == "agent":
            return {"shown": {"/": True}, "on_the_way": []}
        shared = [*self._view.visible, *self._view.links, *map(Path, _DEVICES), *_settings_files()]
        granted = [*own, *policy.readable, *(Path("/proc", name) for name in _ABOUT_THE_MACHINE)]
        granted += [*mounts.devices(), *mounts.readable()] if policy.gpu else []
        # A link such as /bin shows nothing by itself: what it leads to is shown only if it is among the others.
        shown = {str(path.resolve()): True for path in shared if path not in self._view.links}
        shown |= {str(path.resolve()): False for path in (scratch_root, *self._view.masked)}
        shown |= {str(path.resolve()): True for path in granted}
        starts = [*shared, *granted, *(Path(path) for path, is_shown in shown.items() if is_shown)]
        starts += map(Path, (*_DEVICE_LINKS, *_PROC_LINKS))
        return {"shown": shown, "on_the_way": sorted({str(one) for path in starts for one in (path, *path.parents)})}

    def _shared_rules(self, scratch_root: Path) -> Iterator[tuple[Path, int]]:
        # Other sandboxes keep their temporary files beside this one's.
        hidden = {scratch_root, *(path.resolve() for path in self._view.masked)}
        on_the_way = {parent for path in hidden for parent in path.parents}
        for root in {path.resolve() for path in self._view.visible}:
            yield from _around(root, hidden, on_the_way)
        yield from ((Path(path), DEVICE) for path in _DEVICES)
        yield from ((path.resolve(), READ) for path in _settings_files())


def _settings_files() -> list[Path]:
    return [Path("/etc", name) for name in (*_SETTINGS, "python{}.{}".format(*sys.version_info))]


def _around(path: Path, hidden: Collection[Path], on_the_way: Collection[Path]) -> Iterator[tuple[Path, int]]:
    """A rule covers all beneath it, so a folder with something to hide is granted child by child."""
    if path in hidden:
        return
    if path not in on_the_way:
        yield path, READ
        return
    yield path, LIST
    for child in path.iterdir():
        with suppress(OSError):
            if not stat.S_ISLNK(child.lstat().st_mode):  # A rule on a link would grant what it leads to.
                yield from _around(child, hidden, on_the_way)
