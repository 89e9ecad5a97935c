"""Finds an agent's program, and asks it for its version."""

import os
import re
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from harness.backends.settings import ProgramSettings
from harness.errors import InputError
from harness.paths import scratch_folder


def find_program(settings: ProgramSettings, command: str, package: str, bundled: str) -> Path:
    """The one that the settings name; else `bundled` in the extra's package; else the command on PATH."""
    if settings.program:
        if not os.path.isfile(settings.program) or not os.access(settings.program, os.X_OK):
            raise InputError(f"agent.program: {settings.program} is not a program. Check the path.")
        return Path(settings.program).resolve()
    if (spec := find_spec(package)) and spec.origin and (own := Path(spec.origin).parent / bundled).is_file():
        return own.resolve()
    if found := shutil.which(command):
        return Path(found).resolve()
    name = settings.name
    raise InputError(
        f"{command} is not installed. In the checkout, run `make install-{name}` or: pip install '.[{name}]'"
    )


@cache
def ask_version(*argv: str) -> str:
    """Run with an empty home and no variable of the user's, so that it reads no login and updates nothing."""
    with scratch_folder() as home:
        environment = {"HOME": str(home), "PATH": os.defpath, "DISABLE_AUTOUPDATER": "1"}
        environment |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        try:
            done = subprocess.run(
                argv, env=environment, cwd=home, stdin=subprocess.DEVNULL, capture_output=True, timeout=120, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise InputError(f"{argv[0]} does not start ({error}). Name another with agent.program.") from error
    if done.returncode or not (version := re.search(rb"\d+\.\d+[\w.+-]*", done.stdout)):
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise InputError(f"{argv[0]} does not tell its version ({said}). Name another with agent.program.")
    return version[0].decode()
