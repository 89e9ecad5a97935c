"""What a sandbox is asked for, whichever back end provides it, and the known reasons why one does not start."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path
from typing import Any, Literal

INSIDE_PACKAGE = Path(__file__).parent / "_inside"


@dataclass(frozen=True)
class ResourceLimits:
    """The caps on a job's memory, on its processes and threads, and on the size of each file that it writes."""

    memory_mb: int
    processes: int
    file_mb: int


@dataclass(frozen=True)
class Relay:
    """A loopback port in the sandbox that leads to a socket outside it."""

    port: int
    socket: Path | None
    """The socket outside. It is None where the back end has no network of its own, and the port is this machine's."""


@dataclass(frozen=True)
class Policy:
    """What one sandbox may reach and use."""

    role: Literal["agent", "controller"]
    """An agent may write to its folder and open sockets. A controller may do neither."""
    folder: Path
    caps: ResourceLimits
    api_socket: Path | None = None
    home: Path | None = None
    """A writable home folder that outlasts the sandbox. Without one, `HOME` is the temporary folder."""
    login: Path | None = None
    """A writable folder outside the run's, which `$PLAYFIELD_LOGIN` names."""
    relay: Relay | None = None
    gpu: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)
    readable: tuple[Path, ...] = ()
    """More absolute paths to read, each at its own path and in whole, even inside a hidden folder."""


@dataclass(frozen=True)
class Launch:
    """How to start a keeper, and where things are from its point of view."""

    wrapper: Sequence[str]
    """The command line up to the Python interpreter."""
    files: Sequence[FileIO]
    """What the keeper's process inherits. The harness closes them as soon as it has started."""
    keeper_path: str
    folder: str
    temporary: Sequence[str]
    """All the temporary folders; the first is `TMPDIR`."""
    api_socket: str | None
    home: str | None = None
    login: str | None = None
    relay_socket: str | None = None
    ward: Mapping[str, Any] | None = None
    """The Landlock rules and filters with which the keeper confines itself and its jobs, if it is to."""
    environment: Mapping[str, str] = field(default_factory=dict)


class Backend(ABC):
    """A means of confining code."""

    name: str | Literal[False]
    """What results record as `sandbox`."""
    has_own_network = True
    passed_over: str | None = None
    """Why a stronger back end could not be had."""

    @abstractmethod
    def prepare(self, policy: Policy, cleanup: ExitStack) -> Launch:
        """Set up what a sandbox needs. `cleanup` is unwound once every process of the sandbox has ended."""

    def explain(self, complaint: str) -> str:
        """Turn what a keeper that did not start printed into a cause and a fix."""
        return complaint


INSTALL_BUBBLEWRAP = "Install it with: sudo apt-get install bubblewrap"

_APPARMOR_PROFILE = (
    "echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' "
    "| sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"
)
_CONTAINER_FLAGS = (
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
)
_NAMESPACE_LIMITS = [f"user.max_{kind}_namespaces" for kind in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")]
_NAMESPACE_COMPLAINTS = ("namespace", "uid map", "RTM_NEW", "make / slave", "pivot_root")


def explain_system(system: str) -> str:
    """Say what to do on a system other than Linux. `system` is a name from `platform.system`."""
    name, linux = system, "a Linux virtual machine"
    if system == "Darwin":
        name, linux = "macOS", f"{linux} (Lima, UTM) or container (Docker Desktop, OrbStack)"
    return (
        f"{name} has no sandbox yet, so nothing can be run or scored here. Use {linux}. "
        "`viz`, `report`, `verify` and `audit` need no sandbox."
    )


def explain_refusal(complaint: str, sysctls: Path = Path("/proc/sys")) -> str:
    """Turn bubblewrap's error message into its likely cause on this machine, and the fix."""

    def is_set(name: str, value: str) -> bool:
        try:
            return (sysctls / name.replace(".", "/")).read_text().strip() == value
        except OSError:
            return False

    switched_off = [name for name in _NAMESPACE_LIMITS if is_set(name, "0")]
    about_namespaces = any(words in complaint for words in _NAMESPACE_COMPLAINTS)
    if "mount proc" in complaint:
        fix = (
            "A container hides parts of /proc, so a fresh one can't be mounted. Start it with "
            "--security-opt systempaths=unconfined (Docker) or --security-opt unmask=ALL (Podman)."
        )
    elif about_namespaces and (switched_off or "ENOSPC" in complaint or "No space left on device" in complaint):
        raised = " ".join(f"{name}=15000" for name in switched_off or _NAMESPACE_LIMITS)
        fix = (
            "This is about namespaces, not the disk: they are switched off or used up. "
            f"Raise their limits (user.max_user_namespaces and its kin): sudo sysctl -w {raised}"
        )
    elif about_namespaces and is_set("kernel.apparmor_restrict_unprivileged_userns", "1"):
        fix = f"AppArmor denies bubblewrap a user namespace, as on Ubuntu 24.04. Run: {_APPARMOR_PROFILE}"
    elif about_namespaces and is_set("kernel.unprivileged_userns_clone", "0"):
        fix = "User namespaces are for root only. Run: sudo sysctl -w kernel.unprivileged_userns_clone=1"
    elif about_namespaces:
        fix = f"Namespaces are denied here. In Docker, run as an ordinary user with {_CONTAINER_FLAGS}."
    elif "Unknown option" in complaint:
        fix = "This bubblewrap is too old. Install version 0.5 or later."
    elif "setpriv: No such file" in complaint:
        fix = "Under root the sandbox needs setpriv. Run: apt-get install util-linux"
    elif any(words in complaint for words in ("Permission denied", "No module named", "init_fs_encoding")):
        folders = " ".join(sorted({sys.prefix, sys.base_prefix}))
        fix = f"Under root the sandbox runs as another user, who must read Python. Run: chmod -R o+rX {folders}"
    else:
        fix = "Run `playfield doctor`."
    return f"{complaint.rstrip('.')}. {fix}"
