"""Scores a frozen controller, and writes the score's folder."""

import os
import time
from dataclasses import dataclass
from typing import Any

import msgspec

from harness.engine.playing import Playing, Row, Rules
from harness.problem import Problem
from harness.running.context import Run
from harness.running.training import Training
from harness.settings import Split, step_limit
from harness.splits.pools import Draw
from harness.splits.splitting import EpisodeLists, Splits
from harness.store import receipt, summary
from harness.store.files import write_json
from harness.store.run_folder import is_seen_again
from harness.store.snapshot import Snapshot
from harness.store.videos import write_gif
from harness.terminal import note, progress

_FAILURES_KEPT = 3


@dataclass(frozen=True)
class Score:
    name: str
    """Its folder within the task's: `submissions/0`, `final`, ..."""
    summary: dict[str, Any]
    failures: list[dict[str, Any]]
    """The rows of a few episodes that were not solved, with as many kinds of outcome as there are."""
    output: str
    """What the controller printed in the first episode that it solved while printing."""
    files: list[str]
    left_out: dict[str, str]
    """Files that are not part of the controller, each with the reason."""


class Scorer:
    def __init__(self, run: Run, problem: Problem[Any], splits: Splits, training: Training) -> None:
        self._run, self._problem, self._splits, self._training = run, problem, splits, training
        self._lists: dict[Split, EpisodeLists] = {}
        self.example_given = False
        self._facts = {
            "rules_version": problem.rules_version,
            "engine": problem.engine_versions(),
            "data_fingerprint": splits.data_fingerprint,
        }
        run.folder.update_task(
            problem.task,
            **self._facts,
            starts_version=problem.starts_version,
            held_out=[split for split in ("valid", "test") if splits.is_held_out(split)],
            example_given=False,
        )

    def position(self, split: Split) -> int:
        """How far into a split's list scoring has come."""
        return self._lists[split].position if split in self._lists else 0

    def score(self, name: str, snapshot: Snapshot, split: Split, wanted: int, offset: int, videos: int = 0) -> Score:
        """The snapshot must already be in the score's folder."""
        run, problem, began = self._run, self._problem, time.monotonic()
        folder = snapshot.folder.parent
        rules = Rules(
            problem,
            step_limit(problem.max_steps, run.settings, scored=True),
            noise_seed=lambda draw: self._splits.noise_seed(draw.identity),
            controller_seed=lambda index: run.key.number("controller", run.settings.seed, split, offset + index),
        )
        playing = Playing(rules, run.settings.controller, run.backend, snapshot)
        draws = self._lists.setdefault(split, EpisodeLists(self._splits, split)).take(wanted, offset)
        tally = summary.Tally()
        filmed: list[Row] = []
        output: list[str] = []
        failures: dict[str, list[Row]] = {}
        with (
            (folder / receipt.EPISODES).open("xb") as episodes,
            progress(f"{problem.task}/{name} on {split}", wanted) as advance,
        ):

            def deliver(draw: Draw, row: Row) -> None:
                episodes.write(msgspec.json.encode(row) + b"\n")
                episodes.flush()
                tally.add(row, draw.identity, draw.family)
                if len(filmed) < videos:
                    filmed.append(row)
                if row["outcome"] != "solved" and len(kept := failures.setdefault(row["outcome"], [])) < _FAILURES_KEPT:
                    kept.append(row)
                if not output and row["outcome"] == "solved" and "output" in row:
                    output.append(row["output"])
                advance(1)

            playing.play(draws, deliver, run.cancel)
            os.fsync(episodes.fileno())

        earlier = run.folder.record["tasks"][problem.task]["scores"]
        explored = self._training.explored()
        self._training.add_play(tally.metric_sums)
        figures = {
            "format": summary.FORMAT,
            "problem": problem.settings.name,
            "task": problem.task,
            "split": split,
            "held_out": self._splits.is_held_out(split) and not is_seen_again(name, split, earlier),
            **tally.figures(problem, explored),
            "explored": explored,
            "episodes_wanted": wanted,
            "pool_exhausted": len(tally) < wanted,
            "list_offset": offset,
            "step_limit": rules.step_limit,
            "method": playing.method,
            "seconds": round(time.monotonic() - began, 3),
            "cpu_seconds": round(playing.cpu_seconds, 3),
            "sandbox": run.backend.name,
            "example_given": self.example_given,
            "controller_sha256": snapshot.sha256,
            "key_fingerprint": run.key.fingerprint,
            **self._facts,
        }
        write_json(folder / receipt.SUMMARY, figures)
        for row in filmed:
            try:
                write_gif(problem, row, folder / receipt.VIDEOS / f"episode_{row['index']}.gif")
            except Exception as error:  # A picture that can't be drawn must not cost the score.
                note(f"{problem.task}: no video of episode {row['index']}: {error}")
        receipt.write_receipt(folder, f"{problem.task}/{name}", snapshot.hashes, run.folder.record["config"], run.key)
        run.folder.add_score(problem.task, name, len(tally))
        varied = sorted(
            ((rank, row) for rows in failures.values() for rank, row in enumerate(rows)), key=lambda r: r[0]
        )
        shown = [row for _, row in varied[:_FAILURES_KEPT]]
        return Score(name, figures, shown, "".join(output), sorted(snapshot.hashes), snapshot.left_out)
