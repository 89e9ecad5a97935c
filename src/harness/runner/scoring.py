"""Scores a frozen controller, and writes the score's folder."""

import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Protocol

import msgspec

from harness import plugins
from harness.console import note, progress
from harness.engine import episode
from harness.engine.episode import Episode, replay_difference, short_hash
from harness.engine.evaluator import EpisodeSetup, Evaluator, Row
from harness.engine.random_play import RandomPlay
from harness.engine.snapshot import Snapshot
from harness.engine.train_split import TrainSplit
from harness.engine.worker import UnsupportedCall
from harness.errors import NewerFormat, PlayfieldError, Unreadable
from harness.problem import Problem
from harness.runner.context import Run
from harness.runner.references import floor_and_ceiling
from harness.sandbox.policy import Backend
from harness.settings import Split, step_limit
from harness.splits.pools import Draw
from harness.splits.sources import note_skipped
from harness.splits.splits import EpisodeLists, Splits
from harness.store.playback import write_gif
from harness.store.reader import read_summary
from harness.store.schema import (
    CONTROLLER,
    EPISODES,
    FINAL,
    SOLVE_RATE,
    SUMMARY_FORMAT,
    VIDEOS,
    EpisodeRecord,
    Summary,
    TrainingProgress,
    parse,
    to_dict,
)
from harness.store.summary import SummaryBuilder, value_of
from harness.util.documents import decode_versioned
from harness.util.files import atomic_write, drop_torn_line, require_room

_FAILURES_KEPT = 3
_SKIPPED_LEVELS_NAMED = 100


@dataclass(frozen=True)
class Score:
    """The result of playing one frozen controller on a list of episodes."""

    name: str
    """The score's folder within the task's, such as `submissions/0` or `final`."""
    summary: dict[str, Any]
    """The figures, as `summary.json` holds them."""
    failures: list[dict[str, Any]]
    """The rows of a few unsolved episodes, with as many kinds of outcome as there are.

    They are the first ones where the objective is the solve rate, and else those of the lowest return.
    """
    output: str
    """What the controller printed in the first episode that it solved while printing."""
    files: list[str]
    """The paths of the controller's files."""
    left_out: dict[str, str]
    """The files that were not taken as part of the controller, each with the reason."""


class Evaluation(Protocol):
    """What plays a score's episodes: an `Evaluator`, or something that stands in for one."""

    cpu_seconds: float

    @property
    def method(self) -> str: ...

    @property
    def at_error(self) -> list[Row]: ...

    def play(
        self,
        draws: Iterator[Draw],
        deliver: Callable[[Draw, Row], None],
        cancel: threading.Event,
        played: Sequence[Row] = (),
    ) -> None: ...


@dataclass(frozen=True)
class Additions:
    """What a protocol adds to its final."""

    figures: Callable[[Iterator[Row]], dict[str, Any]] | None = None
    """Turns the episodes' rows into what the summary holds under `protocol`."""
    live: Episode | None = None
    """A game that was played while the agent worked. It is then the score, and nothing more is played."""
    explored: Mapping[str, float] | None = None
    """The sums of the game's metrics over all other play, where the protocol has kept count."""
    evaluator: Callable[[EpisodeSetup], Evaluation] | None = None
    """Makes what plays the episodes, for an agent that has no controller to do so."""


class Scorer:
    """Scores one task's controllers, and keeps track of how much of each split's list is used up."""

    def __init__(self, run: Run, problem: Problem[Any], splits: Splits, training: TrainSplit) -> None:
        self._run, self._problem, self._splits, self._training = run, problem, splits, training
        self._lists: dict[Split, EpisodeLists] = {}
        record = run.folder.record.tasks[problem.task]
        self.example_given = bool(record.example_given)
        has_agent = run.folder.record.command == "run"
        self.plays_at_random: bool = has_agent and plugins.load("agent", run.settings.agent.name).plays_at_random
        self._facts: dict[str, Any] = {
            "rules_version": problem.rules_version,
            "engine": problem.engine_versions(),
            "data_fingerprint": splits.data_fingerprint,
        }
        facts = self._facts | {"starts_version": problem.starts_version}
        for name, value in facts.items():
            if record.rules_version is not None and (began_with := getattr(record, name)) != value:
                raise PlayfieldError(f"its {name} was {began_with}, and is {value}. Put back what it began with.")
        held_out = [split for split in ("valid", "test") if splits.is_held_out(split)]
        run.folder.update_task(problem.task, **facts, held_out=held_out, example_given=self.example_given)
        note_skipped(splits.skipped)

    def final_length(self) -> int:
        """Return the number of episodes that the final asks for."""
        return self._splits.final_length(self._run.settings.controller.n_episodes)

    def rank_key(self, score: Score) -> tuple[float, float]:
        """Return what scores are chosen by: the task's objective, and then the return."""
        value = value_of(score.summary, self._problem.objective)
        return -math.inf if value is None else value, score.summary["mean_return"]

    def position(self, split: Split) -> int:
        """Return how many episodes of a split's list are used up."""
        return self._lists[split].position if split in self._lists else 0

    def most_needed(self, wanted: int) -> dict[str, int]:
        """Return the most `episodes` and `actions` that a submission on the next `wanted` of `valid` could take."""
        limit = step_limit(self._problem.max_steps, self._run.settings, scored=True)
        draws = EpisodeLists(self._splits, "valid").take(wanted, self.position("valid"))
        steps = [min(limit, self._problem.steps_allowed(draw.start)) for draw in draws]
        return {"episodes": len(steps), "actions": sum(steps)}

    def stored_score(self, name: str, snapshot: Snapshot, split: Split, wanted: int, offset: int) -> Score | None:
        """Return the score if it was finished before an interruption, and count its episodes as used up."""
        if name not in self._run.folder.record.tasks[self._problem.task].scores:
            return None
        for _ in self._lists.setdefault(split, EpisodeLists(self._splits, split)).take(wanted, offset):
            pass
        figures = read_summary(snapshot.folder.parent)
        return Score(name, figures, [], "", sorted(snapshot.hashes), {})

    def score(
        self, name: str, snapshot: Snapshot, split: Split, wanted: int, offset: int, videos: int, added: Additions
    ) -> Score:
        """Play `wanted` episodes of the split's list from `offset` on, and write the summary, videos and receipt.

        The snapshot must already be in the score's folder. Episodes that were recorded there are not played again.
        """
        run, problem, began = self._run, self._problem, time.monotonic()
        live = added.live
        folder = snapshot.folder.parent
        setup = EpisodeSetup(
            problem,
            step_limit(problem.max_steps, run.settings, scored=live is None),
            noise_seed=self._splits.noise_of,
            controller_seed=lambda index: run.key.number("controller", run.settings.seed, split, offset + index),
        )
        is_final = not name.startswith(("submissions/", "selection/"))
        evaluator: Evaluation
        if added.evaluator:
            evaluator = added.evaluator(setup)
        elif self.plays_at_random:
            evaluator = RandomPlay(setup, run.settings.seed)
        else:
            evaluator = Evaluator(
                setup, run.settings.controller, run.backend, snapshot, is_final=is_final, episodes_wanted=wanted
            )
        lists = self._lists.setdefault(split, EpisodeLists(self._splits, split))
        _refuse_unsupported(folder, run.backend)
        # Otherwise a controller that is about to lose could break the game, and try again in each resume.
        if (folder / _AT_ERROR).exists():
            setup.replay_steps(msgspec.json.decode((folder / _AT_ERROR).read_bytes()))
        # A live game's one row is written anew, from the game itself.
        recovered = _recover_rows(folder, setup, iter(()) if live else lists.take(wanted, offset))
        draws = lists.take(wanted, offset)
        builder = SummaryBuilder(problem.objective, problem.defines_success)
        for_videos: list[Row] = []
        output: list[str] = []
        failures: dict[str, list[Row]] = {}
        with (
            (folder / EPISODES).open("ab") as episodes,
            progress(f"{problem.task}/{name} on {split}", wanted) as advance,
        ):

            def deliver(draw: Draw, row: Row) -> None:
                record = parse(row, EpisodeRecord, f"episode {len(builder)}")
                if len(builder) >= len(recovered):
                    episodes.write(msgspec.json.encode(record) + b"\n")
                    episodes.flush()
                builder.add(record, draw.identity, draw.family)
                if len(for_videos) < videos:
                    for_videos.append(row)
                if row["outcome"] != "solved":
                    kept = [*failures.get(row["outcome"], []), row]
                    if problem.objective != SOLVE_RATE:
                        kept.sort(key=lambda failure: failure["return"])
                    failures[row["outcome"]] = kept[:_FAILURES_KEPT]
                if not output and row["outcome"] == "solved" and "output" in row:
                    output.append(row["output"])
                advance(1)

            if live:
                (draw,) = draws
                if isinstance(evaluator, RandomPlay):
                    evaluator.finish(live, run.cancel, run.settings.limits.max_actions_per_task)
                deliver(draw, live.record(None) | {"index": 0} | ({} if live.done else {"stopped": True}))
            else:
                try:
                    evaluator.play(draws, deliver, run.cancel, recovered)
                except UnsupportedCall as error:
                    _remember_unsupported(folder, run.backend, error)
                    raise
                finally:
                    if evaluator.at_error:
                        atomic_write(folder / _AT_ERROR, msgspec.json.encode(evaluator.at_error))
            os.fsync(episodes.fileno())

        explored = self._training.explored() if added.explored is None else dict(sorted(added.explored.items()))
        self._training.add_play(builder.metric_sums)
        protocol_figures = None
        if added.figures:
            with (folder / EPISODES).open("rb") as lines:
                protocol_figures = added.figures(map(msgspec.json.decode, lines))
        seconds = round(time.monotonic() - began, 3)
        references = floor_and_ceiling(run, setup, lists.take(wanted, offset)) if name == FINAL else {}
        figures = Summary(
            format=SUMMARY_FORMAT,
            problem=problem.settings.name,
            task=problem.task,
            split=split,
            held_out=run.folder.record.tasks[problem.task].is_held_out(name, split),
            **builder.figures(problem, explored),
            higher_is_better=dict(problem.higher_is_better),
            explored={**explored},
            episodes_wanted=wanted,
            pool_exhausted=len(builder) < wanted,
            skipped_levels=len(self._splits.skipped),
            skipped=self._splits.skipped[:_SKIPPED_LEVELS_NAMED],
            repeated_levels=self._splits.repeated,
            list_offset=offset,
            step_limit=setup.step_limit,
            method=evaluator.method,
            seconds=seconds,
            cpu_seconds=round(evaluator.cpu_seconds, 3),
            sandbox=run.backend.name,
            example_given=self.example_given,
            solver_labels=run.folder.record.tasks[problem.task].solver_labels,
            oracle_goals=run.folder.record.tasks[problem.task].oracle_goals,
            controller_sha256=snapshot.sha256,
            key_fingerprint=run.key.fingerprint,
            **self._facts,
            floor=references.get("floor"),
            ceiling=references.get("ceiling"),
            resumed_at=len(recovered) or None,
            live=True if live else None,
            protocol=protocol_figures,
        )
        _write_videos(folder, problem, for_videos)
        training = TrainingProgress(**self._training.progress())
        run.folder.add_score(problem.task, name, figures, snapshot.hashes, training=training)
        # Taking one of each outcome in turn shows as many kinds as there are.
        shown = [row for rows in zip_longest(*failures.values()) for row in rows if row][:_FAILURES_KEPT]
        return Score(name, to_dict(figures), shown, "".join(output), sorted(snapshot.hashes), snapshot.left_out)


def _write_videos(folder: Path, problem: Problem[Any], rows: list[Row]) -> None:
    for row in rows:
        try:
            write_gif(problem, row, folder / VIDEOS / f"episode_{row['index']}.gif")
        except Exception as error:  # A picture that can't be drawn must not cost the score.
            require_room(folder)
            note(f"{problem.task}: no video of episode {row['index']}: {error}")


def _recover_rows(folder: Path, setup: EpisodeSetup, draws: Iterator[Draw]) -> list[Row]:
    """Return the rows of an interrupted score as far as they replay, and remove all else but its controller.

    A power cut can leave any bytes at the end of a file, so no row is taken on trust.
    """
    rows: list[Row] = []
    if (episodes := folder / EPISODES).exists():
        drop_torn_line(episodes)
        size = 0
        with episodes.open("rb") as lines, progress(f"Checking {episodes}", None) as advance:
            for line, draw in zip(lines, draws, strict=False):
                if reason := _rejection_reason(line, setup, draw, len(rows), episodes):
                    note(f"{episodes}: episode {len(rows)} {reason}, so the frozen controller goes on from there.")
                    break
                rows.append(msgspec.json.decode(line))
                size += len(line)
                advance(1)
        os.truncate(episodes, size)
    for path in folder.iterdir():
        if path.name not in (CONTROLLER, EPISODES):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return rows


def _rejection_reason(line: bytes, setup: EpisodeSetup, draw: Draw, index: int, path: Path) -> str | None:
    """Say why a line can't stand as the row of this episode, if it can't."""
    try:
        document = decode_versioned(line, f"{path}:{index + 1}", episode.FORMAT)
        row = parse(document, EpisodeRecord, path.name)
    except NewerFormat:
        raise
    except Unreadable:
        return "is damaged"
    if row.format < episode.FORMAT:
        return "was scored by the rules of an earlier release"
    is_listed = short_hash([row.start, row.noise_seed]) == short_hash([draw.start, setup.noise_seed(draw)])
    if is_listed and replay_difference(setup.problem, to_dict(row), index, setup.step_limit) is None:
        return None
    return "is damaged"


def _remember_unsupported(folder: Path, backend: Backend, error: UnsupportedCall) -> None:
    """Note in a score's folder that this back end can't finish it."""
    atomic_write(_unsupported_marker(folder, backend), str(error).encode())


def _refuse_unsupported(folder: Path, backend: Backend) -> None:
    """Refuse to go on under a back end that could not finish this score.

    Otherwise a controller could make an unsupported call whenever it is about to lose, and try again in each resume.
    """
    if (marker := _unsupported_marker(folder, backend)).exists():
        raise UnsupportedCall(marker.read_text())


def _unsupported_marker(folder: Path, backend: Backend) -> Path:
    return folder / f"unsupported-by-{type(backend).__name__.lower()}.txt"


_AT_ERROR = "episodes-at-error.json"
