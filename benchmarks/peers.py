"""A peer has many dependencies, so each gets an environment of its own, inside ours."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from harness.terminal import note

OPENENV, JUMANJI = "0.3.0", "1.1.2"
PEERS = {
    "http": ("openenv", lambda: [f"openenv-core=={OPENENV}"]),
    "jax": ("jumanji", lambda: [f"jumanji=={JUMANJI}", "dm-tree", f"jax=={version('jax')}"]),
}
_SECONDS_TO_INSTALL = 300


class NoPeer(Exception):
    pass


def python_of(benchmark: str, install: bool = False) -> Path:
    name, requirements = PEERS[benchmark]
    home, wanted = Path(sys.prefix, "peers", name), " ".join(requirements())
    installed = home / "installed"
    if not installed.exists() or installed.read_text() != wanted:
        if not (install and _install(home, requirements())):
            raise NoPeer(f"`pip install {wanted}` failed")
        installed.write_text(wanted)
    return home / "bin" / "python"


def _install(home: Path, requirements: list[str]) -> bool:
    note(f"Installing {' '.join(requirements)} in {home}")
    try:
        for command in ([sys.executable, "-m", "venv", home], [home / "bin/pip", "install", "-q", *requirements]):
            subprocess.run(command, stdout=sys.stderr, check=True, timeout=_SECONDS_TO_INSTALL)
    except subprocess.SubprocessError as error:
        note(str(error))
        return False
    return True
