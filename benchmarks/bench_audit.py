"""The audit: of a million levels, of a gigabyte of workspace text, and the short one that ends a run."""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from typing import Any

from benchmarks.common import Figure, in_child, playfield, scattered_levels, write_levels

_MOST_MB = 300
_PROSE = "Step 1200: loss 0.0312, 48 of 50 solved. def act(self, obs): return plan(obs['frame'], depth=40)  # Slow. "


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    yield _million(folder)
    yield from _workspace(folder)


def _timed(folder: Path, *arguments: str) -> tuple[dict[str, Any], float, float, str]:
    began, before = time.perf_counter(), getrusage(RUSAGE_CHILDREN)
    audit, peak = playfield(folder, "audit", *arguments)
    seconds, after = time.perf_counter() - began, getrusage(RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return audit, seconds, peak, f"{seconds:.1f} s ({cpu:.1f} s of CPU), {peak:.0f} MB"


def _million(folder: Path) -> Figure:
    data = folder / "levels"
    for number in range(1000):
        split = "train" if number < 900 else "valid"
        write_levels(data / "unfiltered" / split / f"{number:03}.txt", scattered_levels(1000, number))
    twin = [row[::-1] for row in next(scattered_levels(1, 425))]
    write_levels(data / "unfiltered/test/000.txt", [twin, *scattered_levels(999, 1000)])
    audit, seconds, _, shown = _timed(folder, f"problem.data={data}")
    assert audit["overlap"]["test_in_train"] == 1
    return Figure("1,001,000 levels, with no index yet", shown, "under a minute", seconds < 60)


def _workspace(folder: Path) -> Iterator[Figure]:
    levels = write_levels(folder / "few.txt", scattered_levels(2000, seed=2000))
    (folder / "script.sh").write_text("true")
    result, _ = playfield(folder, "run", f"problem.data={levels}", "agent.script=script.sh", "controller.n_videos=0")
    run = Path(result["run"])
    yield Figure("the short audit of a small run", f"{in_child(_short_audit, run):.2f} s")
    _, _, before, shown = _timed(folder, str(run))
    yield Figure("its full audit", shown)
    notes = run / "file/workspace/notes.txt"
    boards = in_child(_write_a_gigabyte, notes)  # Our own memory would count in the command's peak.
    audit, _, peak, shown = _timed(folder, str(run))
    (searched,) = (check for check in audit["checks"] if check["name"] == "boards")
    assert searched["state"] == "passed"
    assert searched["detail"].startswith(f"{boards:,} boards")
    what = f"with {notes.stat().st_size / 1e9:.1f} GB of text and {boards:,} boards in it"
    yield Figure(what, shown, f"under {_MOST_MB} MB, and at most 100 MB more", peak < min(_MOST_MB, before + 100))


def _write_a_gigabyte(path: Path) -> int:
    """On one line, so that no reader can lean on line ends. A tenth is boards, more than the audit remembers."""
    levels = [*scattered_levels(100_000, seed=5000)]
    block = "".join(json.dumps("\n".join(level)) + _PROSE * 10 for level in levels).encode()
    blocks = -(-(10**9) // len(block))
    with path.open("wb") as file:
        file.writelines([block] * blocks)
    return blocks * len(levels)


def _short_audit(run: Path) -> float:
    import harness.config  # noqa: F401  # A run has imported it already.

    began = time.perf_counter()
    from harness.audit.run import audit_run

    audit_run(run, short=True)
    return time.perf_counter() - began
