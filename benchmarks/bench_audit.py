"""The audit of a run: the short one that ends it, the full one, and that with a gigabyte of workspace text."""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Figure, in_child, playfield, scattered_levels, sized, timed, write_levels

_MOST_MB, _BYTES, _BOARDS = 300, sized(10**9, 10**6), sized(100_000, 500)
_PROSE = "Step 1200: loss 0.0312, 48 of 50 solved. def act(self, obs): return plan(obs['frame'], depth=40)  # Slow. "


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    levels = write_levels(folder / "few.txt", scattered_levels(2000, seed=2000))
    (folder / "script.sh").write_text("true")
    result, _ = playfield(folder, "run", f"problem.data={levels}", "agent.script=script.sh", "controller.n_videos=0")
    run = Path(result["run"])
    short = in_child(_short_audit, run)
    (_, before), full = timed(lambda: playfield(folder, "audit", str(run)))
    yield Figure(
        "A small run's short audit", f"{short:.2f} s", f"Its full audit: {full:.1f} s", f"1/{full / short:.0f}"
    )
    notes = run / "file/workspace/notes.txt"
    boards = in_child(_write_a_gigabyte, notes)  # Our own memory would count in the command's peak.
    (audit, peak), seconds = timed(lambda: playfield(folder, "audit", str(run)))
    (searched,) = (check for check in audit["checks"] if check["name"] == "boards")
    assert searched["state"] == "passed"
    assert searched["detail"].startswith(f"{boards:,} boards")
    yield Figure(
        f"Its full audit, with {notes.stat().st_size / 1e9:.1f} GB of text that holds {boards:,} boards",
        f"{seconds:.1f} s, {peak:.0f} MB",
        f"Without the text: {full:.1f} s, {before:.0f} MB",
        f"{peak - before:+.0f} MB",
        f"under {_MOST_MB} MB, and at most 100 MB more",
        peak < min(_MOST_MB, before + 100),
    )


def _write_a_gigabyte(path: Path) -> int:
    """On one line, so that no reader can lean on line ends. A tenth is boards, more than the audit remembers."""
    levels = [*scattered_levels(_BOARDS, seed=5000)]
    block = "".join(json.dumps("\n".join(level)) + _PROSE * 10 for level in levels).encode()
    blocks = -(-_BYTES // len(block))
    with path.open("wb") as file:
        file.writelines([block] * blocks)
    return blocks * len(levels)


def _short_audit(run: Path) -> float:
    import harness.config  # noqa: F401  # A run has imported it already.

    began = time.perf_counter()
    from harness.audit.run import audit_run

    audit_run(run, short=True)
    return time.perf_counter() - began
