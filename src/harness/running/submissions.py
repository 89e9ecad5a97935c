"""A task's submissions, and the choice of what its final scores."""

from contextlib import suppress
from pathlib import Path

from harness.errors import Refusal
from harness.running.scoring import Score, Scorer
from harness.settings import ControllerSettings, Split
from harness.store.events import EventLog
from harness.store.receipt import CONTROLLER
from harness.store.snapshot import Selection, Snapshot, empty_snapshot
from harness.store.untrusted import reopen
from harness.terminal import note


class Submissions:
    def __init__(self, folder: Path, settings: ControllerSettings, scorer: Scorer, events: EventLog) -> None:
        self._folder, self._settings, self._scorer, self._events = folder, settings, scorer, events
        self._snapshots: list[Snapshot] = []
        self.final: Score | None = None

    def __len__(self) -> int:
        return len(self._snapshots)

    def last_files(self) -> dict[str, str]:
        """The SHA-256 of each file of the last submission."""
        return self._snapshots[-1].hashes if self._snapshots else {}

    def submit(self) -> Score:
        """Freeze the workspace's solution and score it on the next `valid` episodes. May raise `Refusal`."""
        name = f"submissions/{len(self)}"
        self._snapshots.append(self._freeze_workspace(name))
        offset = self._scorer.position("valid")
        return self._score(name, self._snapshots[-1], "valid", self._settings.n_valid_episodes, offset)

    def score_final(self) -> Score:
        """Score the chosen submission, or the workspace's solution if there was none."""
        target = self._folder / "final" / CONTROLLER
        if self._snapshots:
            number = self._best() if self._settings.final == "best" else len(self) - 1
            self._events.record("final_choice", submission=number)
            return self.score_as_final(self._snapshots[number].copy_to(target))
        self._events.record("final_choice", submission=None)
        try:
            return self.score_as_final(self._freeze_workspace("final"))
        except Refusal as refusal:
            # Leaving nothing that can be scored is the agent's own failure, and so a score of zero.
            self._events.record("error", message=f"no controller: {refusal}")
            note(f"{self._folder.name}: no controller to score: {refusal}")
            return self.score_as_final(empty_snapshot(target))

    def score_as_final(self, snapshot: Snapshot) -> Score:
        # From the head of the list, on `valid` too, so that runs compare in pairs.
        settings = self._settings
        self.final = self._score("final", snapshot, settings.split, settings.n_episodes, 0, settings.n_videos)
        return self.final

    def _freeze_workspace(self, name: str) -> Snapshot:
        reopen(self._folder / "workspace")
        try:
            selection = Selection(self._folder / "workspace", self._settings.max_size_mb)
            return selection.freeze(self._folder / name / CONTROLLER)
        except Refusal:
            with suppress(OSError):
                (self._folder / name).rmdir()
            raise

    def _best(self) -> int:
        """Play the distinct submissions on one fresh `valid` list. Return, then lateness, breaks a tie."""
        candidates = sorted({snapshot.sha256: number for number, snapshot in enumerate(self._snapshots)}.values())
        offset = self._scorer.position("valid")

        def merit(number: int) -> tuple[int, float, int]:
            name = f"selection/{number}"
            snapshot = self._snapshots[number].copy_to(self._folder / name / CONTROLLER)
            summary = self._score(name, snapshot, "valid", self._settings.n_valid_episodes, offset).summary
            return summary["solved"], summary["mean_return"], number

        return max(candidates, key=merit) if len(candidates) > 1 else candidates[0]

    def _score(self, name: str, snapshot: Snapshot, split: Split, wanted: int, offset: int, videos: int = 0) -> Score:
        score = self._scorer.score(name, snapshot, split, wanted, offset, videos)
        summary = score.summary
        self._events.record("score", name=name, summary=summary)
        if name != "final":
            note(f"{self._folder.name}/{name}: {summary['solved']} of {summary['episodes']} solved on {split}")
        return score
