"""Scores a frozen controller, and writes the score's folder."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from harness.engine.episode import Episode
from harness.engine.playing import Playing, Row, Rules
from harness.errors import PlayfieldError
from harness.problem import Problem
from harness.running.context import Run
from harness.running.salvage import salvage
from harness.running.training import Training
from harness.settings import Split, step_limit
from harness.splits.pools import Draw
from harness.splits.splitting import EpisodeLists, Splits
from harness.store import receipt, summary
from harness.store.disk import require_room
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


@dataclass(frozen=True)
class Additions:
    """What a protocol adds to its final."""

    figures: Callable[[Iterator[Row]], dict[str, Any]] | None = None
    """Given the rows, what the summary holds under `protocol`."""
    live: Episode | None = None
    """The live game, which is then the score: nothing more is played."""
    explored: Mapping[str, float] | None = None
    """The sums of the game's metrics over all other play, where the protocol has kept count."""


class Scorer:
    def __init__(self, run: Run, problem: Problem[Any], splits: Splits, training: Training) -> None:
        self._run, self._problem, self._splits, self._training = run, problem, splits, training
        self._lists: dict[Split, EpisodeLists] = {}
        record = run.folder.record["tasks"][problem.task]
        self.example_given: bool = record.get("example_given", False)
        self._facts = {
            "rules_version": problem.rules_version,
            "engine": problem.engine_versions(),
            "data_fingerprint": splits.data_fingerprint,
        }
        facts = self._facts | {"starts_version": problem.starts_version}
        for name, value in facts.items():
            if record.get(name, value) != value:
                raise PlayfieldError(f"its {name} was {record[name]}, and is {value}. Put back what it began with.")
        held_out = [split for split in ("valid", "test") if splits.is_held_out(split)]
        run.folder.update_task(problem.task, **facts, held_out=held_out, example_given=self.example_given)

    def position(self, split: Split) -> int:
        """How far into a split's list scoring has come."""
        return self._lists[split].position if split in self._lists else 0

    def recall(self, name: str, snapshot: Snapshot, split: Split, wanted: int, offset: int) -> Score | None:
        """The score, if it was finished before an interruption. Its stretch of the list is used up again."""
        if name not in self._run.folder.record["tasks"][self._problem.task]["scores"]:
            return None
        for _ in self._lists.setdefault(split, EpisodeLists(self._splits, split)).take(wanted, offset):
            pass
        figures = receipt.read_summary(snapshot.folder.parent)
        return Score(name, figures, [], "", sorted(snapshot.hashes), {})

    def score(
        self, name: str, snapshot: Snapshot, split: Split, wanted: int, offset: int, videos: int, added: Additions
    ) -> Score:
        """The snapshot must already be in the score's folder. Episodes that were recorded there stand."""
        run, problem, began = self._run, self._problem, time.monotonic()
        live = added.live
        folder = snapshot.folder.parent
        rules = Rules(
            problem,
            step_limit(problem.max_steps, run.settings, scored=live is None),
            noise_seed=lambda draw: self._splits.noise_seed(draw.identity),
            controller_seed=lambda index: run.key.number("controller", run.settings.seed, split, offset + index),
        )
        playing = Playing(rules, run.settings.controller, run.backend, snapshot)
        lists = self._lists.setdefault(split, EpisodeLists(self._splits, split))
        # A live game's one row is written anew, from the game itself.
        played = salvage(folder, rules, iter(()) if live else lists.take(wanted, offset))
        draws = lists.take(wanted, offset)
        tally = summary.Tally()
        filmed: list[Row] = []
        output: list[str] = []
        failures: dict[str, list[Row]] = {}
        with (
            (folder / receipt.EPISODES).open("ab") as episodes,
            progress(f"{problem.task}/{name} on {split}", wanted) as advance,
        ):

            def deliver(draw: Draw, row: Row) -> None:
                if len(tally) >= len(played):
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

            if live:
                (draw,) = draws
                deliver(draw, live.record(None) | {"index": 0} | ({} if live.done else {"stopped": True}))
            else:
                playing.play(draws, deliver, run.cancel, played)
            os.fsync(episodes.fileno())

        earlier = run.folder.record["tasks"][problem.task]["scores"]
        explored = self._training.explored() if added.explored is None else dict(sorted(added.explored.items()))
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
            **({"resumed_at": len(played)} if played else {}),
            **({"live": True} if live else {}),
        }
        if added.figures:
            with (folder / receipt.EPISODES).open("rb") as lines:
                figures["protocol"] = added.figures(map(msgspec.json.decode, lines))
        write_json(folder / receipt.SUMMARY, figures)
        for row in filmed:
            try:
                write_gif(problem, row, folder / receipt.VIDEOS / f"episode_{row['index']}.gif")
            except Exception as error:  # A picture that can't be drawn must not cost the score.
                require_room(folder)
                note(f"{problem.task}: no video of episode {row['index']}: {error}")
        receipt.write_receipt(folder, f"{problem.task}/{name}", snapshot.hashes, run.folder.record["config"], run.key)
        run.folder.add_score(problem.task, name, len(tally), training=self._training.progress())
        varied = sorted(
            ((rank, row) for rows in failures.values() for rank, row in enumerate(rows)), key=lambda r: r[0]
        )
        shown = [row for _, row in varied[:_FAILURES_KEPT]]
        return Score(name, figures, shown, "".join(output), sorted(snapshot.hashes), snapshot.left_out)
