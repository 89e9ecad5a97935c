"""Reading runs: a folder of a thousand, and a transcript of a gigabyte."""

import json
import os
import shutil
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.bench_memory import SOLUTION
from benchmarks.common import Figure, playfield
from harness import Results, compare
from harness.splits.key import KEY_VARIABLE, Key
from harness.store.receipt import write_receipt

RUNS, GIGABYTE = 1000, 1 << 30


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    (folder / "solution.py").write_text(SOLUTION)
    model = Path(playfield(folder, "score", "solution.py", "controller.n_videos=0")[0]["run"])
    _multiply(model, folder / "many")
    results = Results(folder / "many")
    first, again = (_timed(lambda: json.dumps([run.row() for run in results.runs()]))[1] for _ in range(2))
    assert [run.state for run in results.runs()] == ["finished"] * RUNS
    yield Figure("list 1,000 runs, the first time", f"{first:.2f} s")
    yield Figure("list them once indexed", f"{again:.3f} s", "under a second", again < 1)
    (comparison, first), (_, again) = (_timed(lambda: compare(results.runs()).as_dict()) for _ in range(2))
    assert sum(entry["runs"] for entry in comparison["entries"]) == RUNS
    yield Figure("compare them, 200 episodes each; and again", f"{first:.1f} s; {again:.2f} s")

    _write_transcript(next(model.glob("*/events.jsonl")))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, peak = pool.submit(_open_transcript, model).result()
    for what in ("first page", "last page"):
        yield Figure(f"1 GB transcript: {what}", f"{seconds[what]:.3f} s", "under a second", seconds[what] < 1)
    yield Figure("find its commands; and again", f"{seconds['commands']:.2f} s; {seconds['again']:.3f} s")
    yield Figure("peak memory of the reader", f"{peak:.0f} MB", "under 300 MB", peak < 300)


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def _multiply(model: Path, target: Path) -> None:
    """Twenty entries of fifty seeds, each with a true receipt."""
    record, key = json.loads((model / "run.json").read_text()), Key(os.environ[KEY_VARIABLE])
    (task,) = record["tasks"]
    for number in range(RUNS):
        run = shutil.copytree(model, target / f"experiment{number % 20}" / f"{number:04}")
        record["config"]["seed"], record["config"]["controller"]["memory_mb"] = number, 1000 + number % 20
        (run / "run.json").write_text(json.dumps(record, indent=2))
        (run / task / "final/.complete").unlink()
        write_receipt(run / task / "final", f"{task}/final", {}, record["config"], key)


def _write_transcript(path: Path) -> None:
    """About a million events, of which one in a thousand is a command."""
    call = {"type": "tool_call", "id": "call", "name": "Bash", "input": {"command": "python explore.py"}}
    result = {"type": "tool_result", "id": "call", "status": 0, "output": "a line of what was printed\n" * 70}
    events = [call, result] * 500 + [{"type": "command", "name": "SubmitSolution", "arguments": {}}]
    block = "".join(json.dumps({"format": 1, "time": 1.5, **event}) + "\n" for event in events).encode()
    with path.open("wb") as file:
        while file.tell() < GIGABYTE:
            file.write(block)
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # It is to be read from the disk.


def _open_transcript(run: Path) -> tuple[dict[str, float], float]:
    (task,) = Results(run).runs()[0].tasks.values()
    asked: dict[str, dict[str, Any]] = {"first page": {}, "last page": {"before": -1}}
    asked |= {name: {"types": ["command"]} for name in ("commands", "again")}
    seconds = {}
    for name, options in asked.items():
        page, seconds[name] = _timed(lambda options=options: task.events(**options))
        assert len(page["events"]) == 200
    # Unlike getrusage, this does not count what the parent held when it forked.
    (peak,) = (line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    return seconds, int(peak) / 1024
