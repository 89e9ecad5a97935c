"""The Landlock back end, for machines that deny namespaces. It needs no privilege and no other program."""

import os
import stat
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.errors import SandboxError
from harness.paths import scratch_folder
from harness.sandbox import bpf, gpu, seccomp
from harness.sandbox._inside import kernel
from harness.sandbox._inside.kernel import DEVICE, LIST, OVERWRITE, OWN, READ
from harness.sandbox.mounts import View
from harness.sandbox.policy import INSIDE_PACKAGE, Backend, Launch, Policy

OLDEST_ABI = 2  # Under ABI 1 no file can be moved from one folder to another.

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# Under bubblewrap these are absent or made up. Here programs see that they exist, and fail if they can't read them.
_SETTINGS = (
    *("passwd", "group", "hosts", "localtime", "timezone", "mime.types", "os-release", "fonts"),
    *("ssl/openssl.cnf", "ssl/certs", "ssl/cert.pem", "ca-certificates/extracted"),
    *("pki/tls/openssl.cnf", "pki/ca-trust/extracted", "crypto-policies"),
)
_ABOUT_THE_MACHINE = ("cpuinfo", "meminfo", "stat", "sys/vm", "sys/kernel/osrelease", "devices", "modules", "driver")

WEAKER = (
    "The names, sizes and times of files, and the targets of links, can be seen anywhere; only contents are hidden.",
    "So a controller can read what its agent left in the workspace's names and links, which no size cap counts.",
    "Reading a file can move its access time, so an episode can leave marks for later ones.",
    "An agent sees the command lines of other processes.",
    "Processes and temporary files are capped by sampling, so a burst can overshoot.",
    "The gateway listens on this machine's loopback interface, where only its token keeps other users out.",
    "If the warden and the keeper are killed at the same moment, what a job started can outlive them.",
)


class Landlock(Backend):
    has_own_network = False

    def __init__(self, view: View, abi: int | None = None) -> None:
        """`abi` holds it to what an older kernel offers."""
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
        (temporary := scratch / "tmp").mkdir()
        is_agent, folder = policy.role == "agent", policy.folder.resolve()
        lasting = [path.resolve() for path in (folder if is_agent else None, policy.home, policy.login) if path]
        writable = [*lasting, temporary]
        rules = [*self._shared_rules(scratch.parent), *((path.resolve(), READ) for path in (folder, *policy.readable))]
        rules += [(path, OWN) for path in writable]
        if policy.gpu:
            rules += [(path, DEVICE) for path in gpu.devices()] + [(path.resolve(), READ) for path in gpu.readable()]
        # The keeper watches its jobs through /proc. CUDA names its threads there.
        in_proc = READ | (OVERWRITE if policy.gpu else 0)
        ruleset = kernel.ruleset(self.abi, [*rules, ("/proc", in_proc)])
        cleanup.callback(os.close, ruleset)

        # Layers intersect, so a job's own needs only to leave out the part of /proc that is not for it.
        tops = {"/" + path.parts[1] for path, _ in rules} - {"/proc"}
        of_proc = ["/proc"] if is_agent else [f"/proc/{name}" for name in _ABOUT_THE_MACHINE]
        # CUDA listens on a Unix socket. With no relay there are no IP sockets, which must never listen.
        listens = policy.gpu and not policy.relay
        filters = [
            seccomp.for_every_sandbox(ip_sockets=policy.relay is not None),
            seccomp.without_namespaces(self.abi, sockets=is_agent or policy.gpu, listens=listens),
        ]
        ward = {
            "abi": self.abi,
            "ruleset": ruleset,
            "filters": [one.hex() for one in filters],
            "job_rules": [*((top, OWN | DEVICE) for top in sorted(tops)), *((path, READ) for path in of_proc)],
            "job_in_proc": in_proc,
            "job_filter": seccomp.for_a_warded_job(self.abi).hex(),
            "calls": bpf.numbers(f"seccomp {seccomp.ASKED} {seccomp.SIGNALS}"),
            "scratch": str(scratch),
            "writable": [*map(str, writable)],
            "socket": policy.api_socket and str(policy.api_socket),
            "port": policy.relay and policy.relay.port,
        }
        return Launch(
            wrapper=[],
            descriptors=[ruleset],
            keeper_path=str(INSIDE_PACKAGE.parent),
            folder=str(folder),
            temporary=[str(temporary)],
            api_socket=str(policy.api_socket) if policy.api_socket else None,
            home=str(policy.home.resolve()) if policy.home else None,
            login=str(policy.login.resolve()) if policy.login else None,
            ward=ward,
            # Git stops at a file that it can see and can't read.
            environment={"GIT_CONFIG_NOSYSTEM": "1", "GIT_CEILING_DIRECTORIES": str(folder.parent)},
        )

    def _shared_rules(self, scratch_root: Path) -> Iterator[tuple[Path, int]]:
        # Other sandboxes keep their temporary files beside this one's.
        hidden = {scratch_root, *(path.resolve() for path in self._view.masked)}
        on_the_way = {parent for path in hidden for parent in path.parents}
        for root in {path.resolve() for path in self._view.visible}:
            yield from _around(root, hidden, on_the_way)
        yield from ((Path(path), DEVICE) for path in _DEVICES)
        yield from (
            (Path("/etc", name).resolve(), READ) for name in (*_SETTINGS, "python{}.{}".format(*sys.version_info))
        )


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
