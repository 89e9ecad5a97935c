"""Steps through the workspace's client, from inside the sandbox, beside OpenEnv's own client and server."""

import subprocess
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import Figure, peer_python, playfield, scattered_levels, write_levels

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


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    (folder / "explore.py").write_text(SCRIPT)
    data = write_levels(folder / "levels.txt", scattered_levels(1000))
    python, rounds, peer_rounds = peer_python("openenv", OPENENV), [], []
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
