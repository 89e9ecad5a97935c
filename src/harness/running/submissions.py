"""A task's submissions, and the choice of what its final scores."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from harness.engine.episode import Episode
from harness.errors import PlayfieldError, Refusal
from harness.problem import Json
from harness.running.budget import Budget
from harness.running.code import Code
from harness.running.scoring import Additions, Score, Scorer
from harness.settings import ControllerSettings, Split
from harness.store.concealment import Concealer
from harness.store.events import EventLog
from harness.store.receipt import CONTROLLER, EPISODES
from harness.store.snapshot import Selection, Snapshot, empty_snapshot, reopen_snapshot
from harness.store.untrusted import reopen
from harness.terminal import note

_Freezer = Callable[[Path], Snapshot]


class Submissions:
    def __init__(
        self,
        folder: Path,
        settings: ControllerSettings,
        scorer: Scorer,
        events: EventLog,
        frozen_before: dict[str, str],
        concealer: Concealer,
        budget: Budget,
    ) -> None:
        self._folder, self._settings, self._scorer, self._events = folder, settings, scorer, events
        self._frozen_before, self._concealer, self._budget = frozen_before, concealer, budget
        self._snapshots: list[Snapshot] = []
        self.final: Score | None = None

    def __len__(self) -> int:
        return len(self._snapshots)

    def last_files(self) -> dict[str, str]:
        """The SHA-256 of each file of the last submission."""
        return self._snapshots[-1].hashes if self._snapshots else {}

    def restore(self) -> None:
        """Take up the submissions that were made before an interruption, and finish scoring the last."""
        while f"submissions/{len(self)}" in self._frozen_before:
            self.submit()
        shutil.rmtree(self._folder / f"submissions/{len(self)}", ignore_errors=True)

    def submit(self) -> Score:
        """Freeze the workspace's solution and score it on the next `valid` episodes. May raise `Refusal`."""
        name = f"submissions/{len(self)}"
        self._snapshots.append(self._freeze(name, self._copy_workspace))
        offset = self._scorer.position("valid")
        return self._score(name, self._snapshots[-1], "valid", self._settings.n_valid_episodes, offset)

    def score_final(self) -> Score:
        """Score the chosen submission, or the workspace's solution if there was none."""
        return self.score_as_final(self._copy_final_choice)

    def score_code(
        self,
        code: Code | None,
        *,
        figures: Callable[[Iterator[dict[str, Json]]], dict[str, Json]] | None = None,
        live: Episode | None = None,
        explored: Mapping[str, float] | None = None,
    ) -> Score:
        """Write `final/` for a protocol's own frozen code; with none, every episode is lost. See `Additions`."""
        return self.score_as_final(
            code.snapshot.copy_to if code else empty_snapshot, Additions(figures, live, explored)
        )

    def score_as_final(self, freezer: _Freezer, added: Additions | None = None) -> Score:
        # From the head of the list, on `valid` too, so that runs compare in pairs.
        settings, snapshot = self._settings, self._freeze("final", freezer)
        self.final = self._score("final", snapshot, settings.split, settings.n_episodes, 0, settings.n_videos, added)
        return self.final

    def _copy_final_choice(self, target: Path) -> Snapshot:
        if self._snapshots:
            number = self._best() if self._settings.final == "best" else len(self) - 1
            self._events.record("final_choice", submission=number)
            return self._snapshots[number].copy_to(target)
        self._events.record("final_choice", submission=None)
        try:
            return self._copy_workspace(target)
        except Refusal as refusal:
            # Leaving nothing that can be scored is the agent's own failure, and so a score of zero.
            self._events.record("error", message=f"no controller: {refusal}")
            note(f"{self._folder.name}: no controller to score: {refusal}")
            return empty_snapshot(target)

    def _freeze(self, name: str, freezer: _Freezer) -> Snapshot:
        """A controller that was frozen before an interruption stands: resuming gives no second try."""
        target = self._folder / name / CONTROLLER
        if name in self._frozen_before:
            snapshot = reopen_snapshot(target) if target.is_dir() else None
            if snapshot is None or snapshot.sha256 != self._frozen_before[name]:
                raise PlayfieldError(f"{target} is not what was frozen there. Put it back, or start a new run.")
            return snapshot
        if (target.parent / EPISODES).exists():
            raise PlayfieldError(f"events.jsonl does not say what {target.parent} played. Start a new run.")
        shutil.rmtree(target.parent, ignore_errors=True)
        snapshot = freezer(target)
        self._events.record("frozen", name=name, sha256=snapshot.sha256)
        return snapshot

    def _copy_workspace(self, target: Path) -> Snapshot:
        workspace = self._folder / "workspace"
        reopen(workspace)
        self._concealer.in_folder(workspace)
        try:
            return Selection(workspace, self._settings.max_size_mb).freeze(target)
        except Refusal:
            with suppress(OSError):
                target.parent.rmdir()
            raise

    def _best(self) -> int:
        """Play the distinct submissions on one fresh `valid` list. Return, then lateness, breaks a tie."""
        candidates = sorted({snapshot.sha256: number for number, snapshot in enumerate(self._snapshots)}.values())
        offset = self._scorer.position("valid")

        def merit(number: int) -> tuple[int, float, int]:
            name = f"selection/{number}"
            snapshot = self._freeze(name, self._snapshots[number].copy_to)
            summary = self._score(name, snapshot, "valid", self._settings.n_valid_episodes, offset).summary
            return summary["solved"], summary["mean_return"], number

        return max(candidates, key=merit) if len(candidates) > 1 else candidates[0]

    def _score(
        self,
        name: str,
        snapshot: Snapshot,
        split: Split,
        wanted: int,
        offset: int,
        videos: int = 0,
        added: Additions | None = None,
    ) -> Score:
        if earlier := self._scorer.recall(name, snapshot, split, wanted, offset):
            return earlier
        spent = self._budget.spent()
        score = self._scorer.score(name, snapshot, split, wanted, offset, videos, added or Additions())
        summary = score.summary
        self._events.record("score", name=name, summary=summary, spent=spent)
        if name != "final":
            note(f"{self._folder.name}/{name}: {summary['solved']} of {summary['episodes']} solved on {split}")
        return score
