"""What the benchmarks share."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from random import Random
from typing import Any, TypeVar

from harness.terminal import note
from problems.boxoban.generator import generate

T = TypeVar("T")


@dataclass(frozen=True)
class Figure:
    what: str
    value: str
    target: str = ""
    met: bool | None = None


def playfield(folder: Path, *arguments: str) -> tuple[dict[str, Any], float]:
    """Run the command as a user would. Return its JSON, and its peak memory in MB."""
    command = [str(Path(sys.executable).with_name("playfield")), *arguments, "--json"]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as p:
        assert p.stdout is not None
        printed = p.stdout.read()
        _, status, usage = os.wait4(p.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed: {printed.decode()}")
    return json.loads(printed), usage.ru_maxrss / 1024


def peer_python(name: str, *requirements: str) -> Path | None:
    """A peer has many dependencies, so it gets an environment of its own. None if it can't be installed."""
    home, wanted = Path(sys.prefix, "peers", name), " ".join(requirements)
    installed = home / "installed"
    if not installed.exists() or installed.read_text() != wanted:
        note(f"Installing {wanted} in {home}")
        install = [f"{home}/bin/pip", "install", "-q", *requirements]
        for command in ([sys.executable, "-m", "venv", str(home)], install):
            if subprocess.run(command, capture_output=True, check=False).returncode:
                return None
        installed.write_text(wanted)
    return home / "bin" / "python"


def in_child(function: Callable[..., T], *arguments: Any) -> T:
    """Keeps JAX and numba out of this process, whose memory would count in the peak of every later command."""
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def final_summary(result: dict[str, Any]) -> dict[str, Any]:
    (task,) = result["tasks"].values()
    summary: dict[str, Any] = task["final"]
    return summary


def generated_levels(count: int) -> list[list[str]]:
    rng, levels = Random(0), []
    while len(levels) < count:
        if level := generate(rng, lambda _: True):
            levels.append(level)
    return levels


def write_levels(path: Path, levels: Iterable[list[str]]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"; {number}\n" + "\n".join(level) + "\n\n" for number, level in enumerate(levels)))
    return path


def scattered_levels(count: int, seed: int = 0) -> Iterator[list[str]]:
    """Well-formed 10x10 levels, quickly, for where it does not matter whether they can be solved."""
    rng, cells = Random(seed), list("@$$$$...." + "#" * 25 + " " * 30)
    for _ in range(count):
        rng.shuffle(cells)
        yield ["#" * 10, *(f"#{''.join(cells[row : row + 8])}#" for row in range(0, 64, 8)), "#" * 10]
