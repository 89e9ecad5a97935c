"""What a learner is given in the trainer's process."""

from pathlib import Path
from typing import Any, Generic, NoReturn, TypeVar

from harness import plugins
from harness.errors import PlayfieldError
from harness.problem import Json, Problem
from harness.settings import RunSettings, step_limit
from harness.training.channel import Channel
from harness.training.reserve import Reserve
from harness.training.settings import TrainerSettings

S = TypeVar("S", bound=TrainerSettings)


def _no_source() -> NoReturn:
    raise PlayfieldError("a trainer may not list a problem's starts. Use `training_starts`, which serves train only.")


class TrainingJob(Generic[S]):
    def __init__(
        self, settings: S, run_settings: RunSettings, task: str, folder: Path, channel: Channel, reserve: Reserve
    ) -> None:
        self.settings, self.run_settings, self.seed = settings, run_settings, run_settings.seed
        self.folder = folder
        """The trainer's own, in the run's. It is kept across `playfield resume`."""
        problem = plugins.load("problem", run_settings.problem.name)(run_settings.problem, task)
        problem.source = _no_source
        self.problem: Problem[Any] = problem
        """The rules, without the starts."""
        self.step_limit = step_limit(self.problem.max_steps, run_settings, scored=False)
        """The length of a training episode."""
        self._channel, self._reserve = channel, reserve

    def training_starts(self, count: int, draw: int) -> list[Json]:
        """Starts from `train`, with replacement. The same `draw` gives the same ones, after a resume too."""
        return list(self._channel.call("starts", count=count, draw=draw))

    def seconds_left(self) -> float | None:
        """Of the task's time limit, if it has one."""
        seconds: float | None = self._channel.call("allowance")["seconds_left"]
        return seconds

    def seconds_to_train(self) -> float | None:
        """What is left of it for updates: the rest is kept for saving and submitting."""
        allowance = self._channel.call("allowance")
        left: float | None = allowance["seconds_left"]
        # A learner that keeps to its time ends a little before the loop would end it.
        return None if left is None else left - 1.2 * self._reserve.seconds(allowance["seconds"], left)

    def note(self, text: str) -> None:
        """Tell the user, and the transcript."""
        self._channel.call("note", text=text)

    def record(self, kind: str, /, **fields: Json) -> None:
        """Append an event to `events.jsonl`."""
        self._channel.call("record", kind=kind, fields=fields)
