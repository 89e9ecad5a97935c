"""Steps through the workspace's client, from inside the sandbox, beside OpenEnv's own client and server."""

import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import Figure, playfield, scattered_levels, write_levels
from harness.terminal import note

ROUNDS = 3
OPENENV = "openenv-core==0.3.0"
SCRIPT = """
import time
from framework.make_env import make_env

def rate(play):
    env, steps, began = make_env(), 0, time.perf_counter()
    while time.perf_counter() - began < 3:
        while not env.is_done:
            play(env)
        steps += env.action_count
        env.reset()
    return steps / (time.perf_counter() - began)

with open("rates", "w") as file:
    print(rate(lambda env: env.step(0)), rate(lambda env: env.steps([0] * 120)), file=file)
"""


def openenv_python() -> Path | None:
    """The peer has a hundred dependencies, so it gets an environment of its own."""
    home = Path(sys.prefix, "peers", "openenv")
    if not (home / "installed").exists():
        note(f"Installing {OPENENV} in {home}")
        for command in ([sys.executable, "-m", "venv", str(home)], [f"{home}/bin/pip", "install", "-q", OPENENV]):
            if subprocess.run(command, capture_output=True, check=False).returncode:
                return None
        (home / "installed").touch()
    return home / "bin" / "python"


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    (folder / "explore.py").write_text(SCRIPT)
    data = write_levels(folder / "levels.txt", scattered_levels(1000))
    python, rounds, peer_rounds = openenv_python(), [], []
    for _ in range(ROUNDS):
        result, _ = playfield(folder, "run", "agent.script=explore.py", f"problem.data={data}", "experiment=dev")
        rounds.append([*map(float, Path(result["run"], "file/workspace/rates").read_text().split())])
        if python:
            command = [python, Path(__file__).with_name("peer_openenv.py")]
            peer_rounds.append(float(subprocess.run(command, capture_output=True, check=True, cwd=folder).stdout))
    peer = median(peer_rounds) if python else None
    yield Figure("OpenEnv, a counter, async client", f"{peer:,.0f} steps/s" if peer else "not measured: no install")
    for what, rates, factor in zip(
        ("single steps", "120 steps a request"), zip(*rounds, strict=True), (1, 10), strict=True
    ):
        rate = median(rates)
        if peer:
            value = f"{rate:,.0f} steps/s: {rate / peer:.1f} times OpenEnv"
            yield Figure(f"Boxoban, {what}", value, f"at least {factor}", rate >= factor * peer)
        else:
            yield Figure(f"Boxoban, {what}", f"{rate:,.0f} steps/s")
