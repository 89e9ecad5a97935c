"""A task's submissions, and the choice of what its final scores."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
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

CHECKPOINTS = "checkpoints"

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
        self.latest: Score | None = None
        """The last submission's score."""
        self.links_large_files = False
        """Whether the workspace is trusted code's, so that its weights need no copy."""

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

    def submit(self, folder: Path | None = None) -> Score:
        """Freeze the workspace's solution and score it on the next `valid` episodes. May raise `Refusal`.

        A `folder`, here and below, is a controller that the protocol has put together, and no agent can write to.
        """
        name = f"submissions/{len(self)}"
        self._snapshots.append(self._freeze(name, self._linking(folder) if folder else self._copy_workspace))
        offset = self._scorer.position("valid")
        self.latest = self._score(name, self._snapshots[-1], "valid", self._settings.n_valid_episodes, offset)
        return self.latest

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

    def score_checkpoints(
        self, folders: Mapping[int, Path], figures: Callable[[int | None], dict[str, Json]]
    ) -> int | None:
        """Choose one on `valid` and score it as `final`; then each other as `checkpoints/<n>`. Gives the choice.

        With none, every episode is lost. `figures(n)` is what a summary holds under `protocol`.
        """
        chosen = self._best({number: self._linking(folder) for number, folder in folders.items()}) if folders else None
        if "final" not in self._frozen_before:
            self._events.record("final_choice", submission=None, checkpoint=chosen)
        headline = empty_snapshot if chosen is None else self._linking(folders[chosen])
        self.score_as_final(headline, Additions(lambda rows: figures(chosen)))
        for number in sorted(folders.keys() - {chosen}):
            name, added = f"{CHECKPOINTS}/{number}", Additions(partial(lambda n, rows: figures(n), number))
            snapshot = self._freeze(name, self._linking(folders[number]))
            self._score(name, snapshot, self._settings.split, self._settings.n_episodes, 0, 0, added)
        return chosen

    def _linking(self, folder: Path) -> _Freezer:
        return lambda target: Selection(folder, self._settings.max_size_mb).freeze(target, link=True)

    def score_as_final(self, freezer: _Freezer, added: Additions | None = None) -> Score:
        # From the head of the list, on `valid` too, so that runs compare in pairs.
        settings, snapshot = self._settings, self._freeze("final", freezer)
        self.final = self._score("final", snapshot, settings.split, settings.n_episodes, 0, settings.n_videos, added)
        return self.final

    def _copy_final_choice(self, target: Path) -> Snapshot:
        if self._snapshots:
            distinct = {snapshot.sha256: number for number, snapshot in enumerate(self._snapshots)}.values()
            candidates = {number: self._snapshots[number].copy_to for number in distinct}
            number = self._best(candidates) if self._settings.final == "best" else len(self) - 1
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
            return Selection(workspace, self._settings.max_size_mb).freeze(target, link=self.links_large_files)
        except Refusal:
            with suppress(OSError):
                target.parent.rmdir()
            raise

    def _best(self, candidates: Mapping[int, _Freezer]) -> int:
        """Play them on one fresh `valid` list. Return, then lateness, breaks a tie."""
        offset = self._scorer.position("valid")

        def merit(number: int) -> tuple[int, float, int]:
            name = f"selection/{number}"
            snapshot = self._freeze(name, candidates[number])
            summary = self._score(name, snapshot, "valid", self._settings.n_valid_episodes, offset).summary
            return summary["solved"], summary["mean_return"], number

        return max(sorted(candidates), key=merit) if len(candidates) > 1 else min(candidates)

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
