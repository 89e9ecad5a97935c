import json
import os
import subprocess
from itertools import count
from pathlib import Path

import pytest

from harness import Results
from harness.splits.key import Key
from harness.store.receipt import write_receipt
from support import EXAMPLE, EXIT, KEY, SUBMIT, Lab, controller, writes


@pytest.fixture(scope="session")
def real_run(tmp_path_factory):
    """Two submissions and a final on Boxoban; the second submission is the example controller."""
    lab = Lab(tmp_path_factory.mktemp("real"))
    steps = [writes("solution.py", controller("return 0")), SUBMIT, writes("solution.py", EXAMPLE.read_text()), SUBMIT]
    return lab.run("\n".join([*steps, EXIT])).path


@pytest.fixture
def copied(real_run, tmp_path):
    """A copy to damage."""
    target = tmp_path / "runs" / "dev" / "one"
    target.parent.mkdir(parents=True)
    subprocess.run(["cp", "-a", real_run, target], check=True)
    return target


@pytest.fixture
def opened(copied):
    results = Results(copied.parents[1])
    return lambda: results.run("dev/one").task("generated")


class Studio:
    """Writes run folders with chosen outcomes, in the form of a real one and with true receipts."""

    def __init__(self, folder, model):
        self.folder, self._model, self._numbers = folder, model, count()

    def add(self, agent, solved, *, task="generated", starts=None, state="finished", config=(), without=(), **facts):
        number = next(self._numbers)
        run = self.folder / agent / f"{number:03}"
        final = run / task / "final"
        final.mkdir(parents=True)
        record = json.loads((self._model / "run.json").read_text())
        record |= {"state": state, "started": f"2026-01-01T00:{number // 60:02}:{number % 60:02}+00:00"}
        record["ended"] = None if state == "running" else record["started"]
        record["command"] = facts.pop("command", "run")
        record["config"] |= {"agent": {"name": agent}, "seed": facts.pop("seed", number), "experiment_name": agent}
        record["config"]["problem"]["tasks"] = [task]
        for key, value in dict(config).items():
            group, name = key.split(".")
            record["config"][group][name] = value
        for group, name in (key.split(".") for key in without):
            del record["config"][group][name]
        scores = {} if solved is None else {"final": {"episodes": len(solved)}}
        own = {"state": state, "scores": scores, "spent": facts.pop("spent", {"seconds": 1.0})}
        own["agent"] = facts.pop("described", {})
        record["tasks"] = {task: record["tasks"]["generated"] | own}
        (run / "run.json").write_text(json.dumps(record))
        (run / ".lock").touch()
        if solved is not None:
            self._score(final, solved, starts or range(len(solved)), facts)
            write_receipt(final, f"{task}/final", {}, record["config"], Key(KEY))
        return run

    def _score(self, final, solved, starts, facts):
        with (final / "episodes.jsonl").open("w") as file:
            for index, (won, start) in enumerate(zip(solved, starts, strict=True)):
                outcome = {"outcome": "solved" if won else "unsolved", "steps": 20 if won else 120, "return": 2 * won}
                row = {"format": 1, "index": index, "start": start, "actions": [], "metrics": {"pushes": index}}
                file.write(json.dumps(row | outcome) + "\n")
        summary = json.loads((self._model / "generated/final/summary.json").read_text())
        summary |= dict.fromkeys(("episodes", "distinct_starts", "distinct_families"), len(solved))
        summary |= {"solved": sum(solved), "solve_rate": sum(solved) / len(solved), **facts}
        (final / "summary.json").write_text(json.dumps(summary))

    def runs(self):
        return Results(self.folder).runs()


@pytest.fixture
def studio(real_run, tmp_path):
    return Studio(tmp_path / "studio", real_run)


@pytest.fixture
def snapshot_of():
    def snapshot(folder):
        paths = [Path(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files)]
        return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in paths}

    return snapshot
