"""What a sandbox is asked for, whichever back end provides it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

INSIDE_PACKAGE = Path(__file__).parent / "_inside"


@dataclass(frozen=True)
class Caps:
    memory_mb: int
    processes: int
    file_mb: int


@dataclass(frozen=True)
class Relay:
    """A loopback port in the sandbox that leads to a socket outside it."""

    port: int
    socket: Path | None
    """None under a back end with no network of its own: the port is then this machine's."""


@dataclass(frozen=True)
class Policy:
    role: Literal["agent", "controller"]
    """An agent may write to its folder and open sockets. A controller may do neither."""
    folder: Path
    caps: Caps
    api_socket: Path | None = None
    home: Path | None = None
    """A writable folder that lasts, in place of the temporary one."""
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
    descriptors: Sequence[int]
    keeper_path: str
    folder: str
    temporary: Sequence[str]
    """All the temporary folders; the first is `TMPDIR`."""
    api_socket: str | None
    home: str | None = None
    login: str | None = None
    relay_socket: str | None = None
    ward: Mapping[str, Any] | None = None
    """Under Landlock: how the keeper is to confine itself and its jobs."""
    environment: Mapping[str, str] = field(default_factory=dict)


class Backend(ABC):
    name: str | Literal[False]
    """What results record as `sandbox`."""
    has_own_network = True
    passed_over: str | None = None
    """Why a stronger back end could not be had."""

    @abstractmethod
    def prepare(self, policy: Policy, cleanup: ExitStack) -> Launch:
        """`cleanup` is unwound once every process of the sandbox has ended."""

    def explain(self, complaint: str) -> str:
        """Turn what a keeper that did not start printed into a cause and a fix."""
        return complaint
