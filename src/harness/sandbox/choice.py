"""Chooses a run's back end, and tells it what to hide."""

from collections.abc import Collection, Iterable
from pathlib import Path

from harness import plugins
from harness.errors import InputError, SandboxError
from harness.paths import cache_folder, config_folder, scratch_folder
from harness.sandbox import gpu
from harness.sandbox.bubblewrap import Bubblewrap
from harness.sandbox.mounts import plan_view
from harness.sandbox.policy import Backend, Caps, Policy
from harness.sandbox.sandbox import Sandbox
from harness.sandbox.unconfined import Unconfined
from harness.settings import RunSettings

_SPECIAL_FOLDERS = ("/tmp", "/dev/shm", "/proc", "/run/playfield", "/etc/passwd", "/workspace", "/controller")


def secret_paths(settings: RunSettings) -> list[Path]:
    """What neither a sandbox nor a snapshot may hold: the key, levels and run records."""
    data = [Path(settings.problem.data)] if settings.problem.data else []
    return [config_folder(), cache_folder(), Path(settings.output_root), *data]


def confining_backend(
    read_only: Collection[Path] = (), secrets: Iterable[Path] = (), packages: Iterable[str] = ()
) -> Bubblewrap:
    return Bubblewrap(plan_view(read_only, secrets, {*hidden_packages(), *packages}))


def hidden_packages() -> set[str]:
    """Playfield, its plugins, and the packages that any installed problem's games come from."""
    games = (package for problem in plugins.loadable("problem").values() for package in problem.hidden_packages)
    return {*plugins.top_level_packages(), *games}


def try_out(backend: Backend) -> None:
    """Start a real sandbox, so that a refusal comes before any work."""
    with scratch_folder() as folder:
        folder.chmod(0o755)
        with Sandbox(backend, Policy("controller", folder, Caps(256, 16, 1))) as sandbox:
            sandbox.await_ready()


def backend_for(settings: RunSettings, programs: Collection[Path] = ()) -> Backend:
    """`programs` are more paths to read, for the sandbox of an agent that is installed there."""
    if settings.controller.gpu and not gpu.devices():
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
        backend = confining_backend(read_only, secrets, packages)
        try_out(backend)
    except SandboxError as error:
        raise SandboxError(f"{error} (sandbox=false runs unconfined, and marks the result so.)") from error
    return backend


def _check_shareable(key: str, path: Path, secrets: list[Path]) -> None:
    if not path.exists():
        raise InputError(f"{key}: {path} does not exist. Check the path.")
    if any(Path(folder).is_relative_to(path) for folder in _SPECIAL_FOLDERS):
        raise InputError(f"{key}: {path} would cover the sandbox's own folders. Name a folder inside it.")
    if any(path.resolve().is_relative_to(secret.resolve()) for secret in secrets):
        raise InputError(f"{key}: {path} holds levels, run records or the key. Copy what you need elsewhere.")
