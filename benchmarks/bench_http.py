"""Steps through the workspace's client, from inside the sandbox, beside OpenEnv's own client and server."""

import subprocess
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.common import Figure, not_measured, playfield, scattered_levels, sized, write_levels

ROUNDS, SECONDS = sized((3, 3), (1, 0.2))
SCRIPT = f"""
import time
from framework.make_env import make_env

def rate(play):
    env, steps, began = make_env(), 0, time.perf_counter()
    while time.perf_counter() - began < {SECONDS}:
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
    python, rounds, peer_rounds = None, [], []
    try:
        python = peers.python_of("http")
    except peers.NoPeer as error:
        yield not_measured("OpenEnv", str(error))
    for _ in range(ROUNDS):
        result, _ = playfield(folder, "run", "agent.script=explore.py", f"problem.data={data}", "experiment=dev")
        rounds.append([*map(float, Path(result["run"], "file/workspace/rates").read_text().split())])
        if python:
            command = [python, Path(__file__).with_name("peer_openenv.py")]
            peer_rounds.append(float(subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=folder).stdout))
    ways = (("Single steps", 1), ("120 steps a request", 10))
    for (what, factor), rates in zip(ways, zip(*rounds, strict=True), strict=True):
        rate = median(rates)
        if python:
            peer = median(peer_rounds)
            baseline, ratio = f"OpenEnv {peers.OPENENV}: {peer:,.0f}", rate / peer
            yield Figure(what, f"{rate:,.0f} steps/s", baseline, f"{ratio:.1f}", f"at least {factor}", ratio >= factor)
        else:
            yield Figure(what, f"{rate:,.0f} steps/s")
