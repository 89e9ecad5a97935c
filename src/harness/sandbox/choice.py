"""Chooses a run's back end, and tells it what to hide."""

import platform
import shutil
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from pathlib import Path

from harness import plugins
from harness.console import note
from harness.errors import InputError, SandboxError
from harness.paths import cache_folder, config_folder, scratch_folder
from harness.sandbox import mounts
from harness.sandbox.bubblewrap import Bubblewrap
from harness.sandbox.landlock import Landlock
from harness.sandbox.mounts import View, plan_view
from harness.sandbox.policy import INSIDE_PACKAGE, Backend, Launch, Policy, ResourceLimits, explain_system
from harness.sandbox.sandbox import Sandbox, run_command
from harness.settings import RunSettings


class Unconfined(Backend):
    """The back end of `sandbox=false`. Time and memory are watched, and nothing is hidden."""

    name = False
    has_own_network = False

    def prepare(self, policy: Policy, cleanup: ExitStack) -> Launch:
        scratch = cleanup.enter_context(scratch_folder())
        (scratch / "tmp").mkdir()
        folder = policy.folder
        if policy.role == "controller":
            # Nothing stops it from writing beside itself, so it must not run in the record.
            folder = shutil.copytree(folder, scratch / "controller")
        return Launch(
            wrapper=[],
            files=[],
            keeper_path=str(INSIDE_PACKAGE.parent),
            folder=str(folder),
            temporary=[str(scratch / "tmp")],
            api_socket=str(policy.api_socket) if policy.api_socket else None,
            home=str(policy.home) if policy.home else None,
            login=str(policy.login) if policy.login else None,
        )


BACKENDS: dict[str, Callable[[View], Backend]] = {"bubblewrap": Bubblewrap, "landlock": Landlock}
"""The back ends, with the strongest first."""

_SPECIAL_FOLDERS = ("/tmp", "/dev/shm", "/proc", "/run/playfield", "/etc/passwd", "/workspace", "/controller")
_TRIAL = """
import _socket, os, sys
for what, attempt in (("a file", lambda: open(sys.argv[1])), ("a socket", _socket.socket)):
    try:
        attempt()
    except PermissionError:
        continue
    sys.exit(f"{what} was not denied")
try:
    os.utime(os.environ["TMPDIR"])
except OSError as error:
    sys.exit(f"its calls can't be supervised: {error.strerror}; kernel.yama.ptrace_scope must be 0 or 1")
"""
_COUNT_GPUS = """
import ctypes, sys
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
if error := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
    sys.exit(f"CUDA error {error}")
print(count.value)
"""


def secret_paths(settings: RunSettings) -> list[Path]:
    """Return the paths that neither a sandbox nor a snapshot may hold: the key, levels and run records."""
    data = [Path(settings.problem.data)] if settings.problem.data else []
    return [config_folder(), cache_folder(), Path(settings.output_root), *data]


def confining_backend(
    read_only: Collection[Path] = (), secrets: Iterable[Path] = (), packages: Iterable[str] = (), wanted: str = ""
) -> Backend:
    """Return the first back end that works on this machine, or the one that `wanted` names."""
    require_linux()
    view = plan_view(read_only, [*secrets, *plugins.source_folders()], {*hidden_packages(), *packages})
    refusals: dict[str, str] = {}
    for name in [wanted] if wanted else BACKENDS:
        try:
            backend = BACKENDS[name](view)
            try_out(backend)
        except SandboxError as error:
            refusals[name] = str(error)
        else:
            backend.passed_over = refusals.get("bubblewrap")
            return backend
    first, *others = refusals.values()
    raise SandboxError(first + "".join(f" Nor can Landlock stand in: {other}" for other in others))


def require_linux() -> None:
    if (system := platform.system()) != "Linux":
        raise SandboxError(explain_system(system))


def hidden_packages() -> set[str]:
    """Return the packages of Playfield and its plugins, and those that any installed problem's games come from."""
    games = (package for problem in plugins.loadable("problem").values() for package in problem.hidden_packages)
    return {*plugins.top_level_packages(), *games}


def try_out(backend: Backend) -> None:
    """Start a real sandbox, so that a refusal comes before any work."""
    with scratch_folder() as folder:
        (own := folder / "own").mkdir()
        own.chmod(0o755)
        caps = ResourceLimits(256, 16, 1)
        if not isinstance(backend, Landlock):
            with Sandbox(backend, Policy("controller", own, caps), {"libraries": [], "sources": []}) as sandbox:
                sandbox.await_ready()
            return
        # No program vouches for this one, and an emulated kernel may accept the calls and enforce nothing.
        (folder / "canary").touch()
        policy = Policy("agent", own, caps)  # The warden would hide the file from a controller, whatever Landlock did.
        done = run_command(backend, policy, [sys.executable, "-S", "-c", _TRIAL, str(folder / "canary")])
        if done.status:
            raise SandboxError(f"it failed its trial ({done.output.strip().rpartition(chr(10))[2].rstrip('.')}).")


def gpus_inside(backend: Backend) -> int:
    """Start CUDA in a sandbox. Where it can't start, libraries fall back to the CPU, and episodes run out of time."""
    with scratch_folder() as folder:
        folder.chmod(0o755)
        policy = Policy("controller", folder, ResourceLimits(4096, 128, 64), gpu=True)
        done = run_command(backend, policy, [sys.executable, "-c", _COUNT_GPUS])
    said = done.output.strip().rpartition("\n")[2]
    if done.status:
        raise SandboxError(
            f"a sandbox cannot use the GPU ({said}). Check who may open /dev/nvidia*; "
            "if the driver is outside /usr, add its folder to sandbox_read_only."
        )
    return int(said)


def backend_for(settings: RunSettings, programs: Collection[Path] = ()) -> Backend:
    """Return a run's back end. `programs` are the paths of an agent's program, which its sandbox may also read."""
    require_linux()
    if settings.controller.gpu and not mounts.devices():
        raise InputError("controller.gpu=true needs an NVIDIA GPU, and this machine shows none. Set it to false.")
    if not settings.sandbox:
        return Unconfined()
    secrets = secret_paths(settings)
    read_only = [Path(path) for path in settings.sandbox_read_only]
    for path in read_only:
        _check_shareable("sandbox_read_only", path, secrets)
    for path in programs:
        _check_shareable("agent.program", path, secrets)
    read_only += programs
    # Only what exists can be covered up, and these may be made while a sandbox is running.
    for folder in (config_folder(), cache_folder(), Path(settings.output_root)):
        if any(folder.resolve().is_relative_to(path.resolve()) for path in read_only):
            folder.mkdir(parents=True, exist_ok=True)
    try:
        packages = plugins.load("problem", settings.problem.name).packages_to_hide(settings.problem)
        wanted: str = settings.sandbox if isinstance(settings.sandbox, str) else ""
        if programs and not wanted:  # What keeps a program from one back end must not get it a weaker one.
            wanted = str(confining_backend().name).partition("-")[0]
        backend = confining_backend(read_only, secrets, packages, wanted)
    except SandboxError as error:
        raise SandboxError(f"{error} (sandbox=false runs unconfined, and marks the result so.)") from error
    if settings.controller.gpu:
        gpus_inside(backend)
    if backend.passed_over:
        note(f"Bubblewrap does not start here, so the sandbox is {backend.name}. `playfield doctor` says more.")
    return backend


def _check_shareable(key: str, path: Path, secrets: list[Path]) -> None:
    if not path.exists():
        raise InputError(f"{key}: {path} does not exist. Check the path.")
    if any(Path(folder).is_relative_to(path) for folder in _SPECIAL_FOLDERS):
        raise InputError(f"{key}: {path} would cover the sandbox's own folders. Name a folder inside it.")
    if any(path.resolve().is_relative_to(secret.resolve()) for secret in secrets):
        raise InputError(f"{key}: {path} holds levels, run records or the key. Copy what you need elsewhere.")
