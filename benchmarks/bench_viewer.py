"""The viewer as a browser meets it: over HTTP, on a thousand runs and on a transcript of a gigabyte."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx

from benchmarks.common import Figure, playfield

RUNS, TRANSCRIPT_BYTES, ROUNDS = 1000, 1 << 30, 5
PROSE = "The search **runs out** of time on levels with `four` boxes in a row, so I will prune dead corners. " * 4
CODE = Path(__file__).read_text()


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    result, _ = playfield(folder, "run", "controller.n_episodes=20", "controller.n_valid_episodes=5")
    real, (task,) = folder / result["run"], result["tasks"]
    for number in range(RUNS):
        copy = folder / "many" / f"experiment_{number // 50}" / f"run_{number}"
        shutil.copytree(real, copy, copy_function=os.link, ignore=shutil.ignore_patterns("code_library", "framework"))
    with _viewer(folder / "many") as (client, _):
        yield Figure("1,000 runs, first listing", f"{_seconds(client, '/', '1,000 runs'):.2f} s")
        for what, address in (("listed", "/"), ("searched and sorted", "/?q=boxoban+seed%3D0&sort=-score")):
            seconds = median(_seconds(client, address, "1,000 runs") for _ in range(ROUNDS))
            yield Figure(f"1,000 runs, {what} once indexed", f"{seconds:.2f} s", "under 1 s", seconds < 1)

    _write_transcript(real / task / "events.jsonl")
    with _viewer(real.parent) as (client, process):
        page = f"/run/conversation?run={real.name}"
        for what, address, mark in (("first", page, "Request 0."), ("last", f"{page}&end=1", "The last word.")):
            seconds = _seconds(client, address, mark)
            yield Figure(f"1 GB transcript, {what} page, first request", f"{seconds:.2f} s", "under 1 s", seconds < 1)
        seconds = _seconds(client, f"/part/jumps?run={real.name}", "SubmitSolution")
        yield Figure("1 GB transcript, its Jump to list, first request", f"{seconds:.2f} s")
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1024
        yield Figure("1 GB transcript, the server's peak memory", f"{peak:.0f} MB", "under 300 MB", peak < 300)


@contextmanager
def _viewer(folder: Path) -> Iterator[tuple[httpx.Client, int]]:
    command = [Path(sys.executable).with_name("playfield"), "viz", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            (url,) = re.findall(r"http://\S+", process.stdout.readline())
            with httpx.Client(base_url=url, trust_env=False, timeout=300) as client:
                client.get("/static/icon.svg").raise_for_status()
                yield client, process.pid
        finally:
            process.terminate()


def _seconds(client: httpx.Client, address: str, expected: str) -> float:
    began = time.perf_counter()
    page = client.get(address).raise_for_status().text
    if expected not in page:
        raise RuntimeError(f"{address} does not show {expected!r}")
    return time.perf_counter() - began


def _write_transcript(path: Path) -> None:
    """A code-writing agent's requests, of about 8 kB each. No two messages are alike, so no cache helps."""

    def line(kind: str, **fields: object) -> str:
        return json.dumps({"format": 1, "time": time.time(), "type": kind, **fields}) + "\n"

    request = (
        line("reasoning", text=f"Thought NUMBER. {PROSE}")
        + line("message", role="assistant", text=f"Request NUMBER. {PROSE}")
        + line("usage", tokens=4000, cost_usd=0.01)
        + line("tool_call", id="NUMBER", name="shell", input={"command": CODE[:2000]})
        + line("tool_result", id="NUMBER", status=0, output=CODE[:4000])
    )
    command = line("command", name="SubmitSolution", arguments={}) + line("command_result", name="SubmitSolution")
    path.unlink()  # The thousand copies share it.
    with path.open("w") as file:
        for number in range(TRANSCRIPT_BYTES // len(request.replace("NUMBER", "")) + 1):
            file.write(request.replace("NUMBER", str(number)) + (command if number % 500 == 499 else ""))
        file.write(line("message", role="assistant", text="The last word."))
