"""What a trainer's author works with: the settings, the `Learner` interface, and the job that a learner is given."""

import select
import socket
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, NoReturn, SupportsFloat, TypeVar

import msgspec
from pydantic import Field

from harness import plugins
from harness.errors import PlayfieldError
from harness.problem import Json, Labels, Problem
from harness.settings import PluginSettings, RunSettings, Seconds, Text, step_limit
from harness.util.machine import core_count


class TrainerSettings(PluginSettings):
    """The settings that every trainer has."""

    changeable_on_resume: ClassVar[tuple[str, ...]] = (
        "device",
        "devices",
        "checkpoint_seconds",
        "wandb",
        "wandb_project",
    )

    device: Literal["auto", "cpu", "gpu"] = "auto"
    """Where to train. `auto` takes a GPU if there is one, and `gpu` stops if there is none."""
    devices: Annotated[int, Field(ge=1, le=256)] | None = None
    """The number of devices. Null takes every GPU, or one CPU device. With `device=cpu`, several are simulated."""
    checkpoint_seconds: Seconds = 300.0
    """The time between checkpoints. One is also made at each submission."""
    n_submissions: Annotated[int, Field(ge=1, le=1000)] = 1
    """The number of submissions. They are evenly spaced over the budget, with the last at the end."""
    wandb: Literal["offline", "online"] | None = None
    """The mode in which to log to Weights & Biases as well. Null logs only to the run folder."""
    wandb_project: Text = "playfield"
    """The Weights & Biases project to log to."""


def seconds_to_submit(spent: float, left: float) -> float:
    """Return the time to keep for ending the process and submitting. A longer run can spare more."""
    return 1 + min(15, (spent + left) / 200)


class TimeReserve:
    """Estimates how much of the time limit must be kept for a last update, a checkpoint and a submission."""

    def __init__(self) -> None:
        self.recent_updates: deque[float] = deque(maxlen=10)
        self.seconds_to_save = 0.0

    def seconds(self, spent: float, left: float) -> float:
        """Return the time to keep. With less than this left, no further update is begun."""
        needed = 1.5 * max(self.recent_updates, default=0) + 2 * self.seconds_to_save
        return needed + 3 * seconds_to_submit(spent, left)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not plain data")


class Channel:
    """Carries lines of JSON between the trainer's process and the harness. Each call waits for its answer."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._lines = connection, connection.makefile("rb")

    def send(self, message: Any) -> None:
        self._connection.sendall(msgspec.json.encode(message, enc_hook=_plain) + b"\n")

    def is_ready(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._connection, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def receive(self) -> Any:
        line = self._lines.readline()
        if not line.endswith(b"\n"):
            raise ConnectionResetError("the other side has gone")
        return msgspec.json.decode(line)

    def call(self, name: str, /, **arguments: Any) -> Any:
        self.send([name, arguments])
        return self.receive()

    def close(self) -> None:
        self._lines.close()
        self._connection.close()


class Learner(ABC):
    """A learning algorithm and its state. It lives in the trainer's process, where the framework runs its loop."""

    updates: int
    """The number of updates that are planned. It is read again after each one, so a schedule may change it."""
    steps_per_update: int = 1
    """How much one update advances the x axis of the curves, and the progress bar."""
    unit: str = "steps"
    """The name of what `steps_per_update` counts."""
    actions_per_update: int = 0
    """The environment steps that one update plays, for `limits.max_actions_per_task`."""
    wants_checkpoint: bool = False
    """Set this during an update to get a checkpoint and an export straight after it."""
    is_timed: bool = True
    """Clear this during an update whose duration says nothing of the next one's, such as a validation."""

    @abstractmethod
    def update(self, number: int) -> Mapping[str, SupportsFloat]:
        """Do a few seconds' work at most, and return values for the curves. Updates are numbered from 0.

        A resumed run is exact if this depends only on `number`, the settings and what `save` keeps.
        """

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all that training needs to go on, the optimiser's state included, into an empty folder."""

    @abstractmethod
    def restore(self, folder: Path) -> None:
        """Load what `save` wrote. This is called on a new learner, before any update."""

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Write `solution.py`, and all that it needs, into an empty folder."""

    def conclude(self) -> bool:
        """React to training being cut short by a limit or a STOP file. Return True if `export` would now differ."""
        return False

    def facts(self) -> dict[str, Json]:
        """Return what `run.json` should record, such as the model's size and devices. It is called at each export."""
        return {}


S = TypeVar("S", bound=TrainerSettings)


def _no_source() -> NoReturn:
    raise PlayfieldError("a trainer may not list a problem's starts. Use `training_starts`, which serves train only.")


class TrainingJob(Generic[S]):
    """What a learner is given: the settings, the problem's rules, training starts and the time that is left."""

    def __init__(
        self, settings: S, run_settings: RunSettings, task: str, folder: Path, channel: Channel, reserve: TimeReserve
    ) -> None:
        self.settings, self.run_settings, self.seed = settings, run_settings, run_settings.seed
        self.folder = folder
        """The trainer's own folder inside the run folder. It is kept across `playfield resume`."""
        problem = plugins.load("problem", run_settings.problem.name)(run_settings.problem, task)
        """The problem's rules. Its starts come only from `training_starts`."""
        problem.source = _no_source
        self.problem: Problem[Any] = problem
        """The rules, without the starts."""
        self.step_limit = step_limit(self.problem.max_steps, run_settings, scored=False)
        """The most steps that a training episode may have."""
        self._channel, self._reserve = channel, reserve

    def training_starts(self, count: int, draw: int) -> list[Json]:
        """Sample starts from `train`, with replacement. The same `draw` gives the same ones, after a resume too."""
        return list(self._channel.call("starts", count=count, draw=draw))

    def poll_training_starts(self, count: int, draw: int, seconds: float = 0) -> list[Json] | None:
        """Have the same starts as `training_starts` gives drawn in the background, while training goes on.

        Return them if they are ready within `seconds`. Otherwise return None, and ask again later. One draw is under
        way at a time, so asking for another gives this one up.
        """
        deadline = time.monotonic() + seconds
        while (starts := self._channel.call("poll_starts", count=count, draw=draw)) is None:
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.01)
        return list(starts)

    def labels(self, starts: Sequence[Json], seed: int) -> list[Labels]:
        """Return the solver's labels for those starts that it can solve. It uses every core.

        From the first call on, the run is marked as one that had a solver's labels.
        """
        self.mark_solver_labels()
        seeds = range(seed * len(starts), (seed + 1) * len(starts))
        with ThreadPoolExecutor(core_count()) as pool:
            return [labels for labels in pool.map(self.problem.labels, starts, seeds) if labels is not None]

    def mark_solver_labels(self) -> None:
        """Mark the run as one that learns from a solver, by its labels or by its demonstrations."""
        self._channel.call("labels")

    def goal_features(self) -> Sequence[int]:
        """Return the problem's `goal_features`. From then on, the run is marked as one that was told them."""
        self._channel.call("goal_features")
        return self.problem.goal_features() or ()

    def seconds_left(self) -> float | None:
        """Return what is left of the task's time limit, or None if it has none."""
        seconds: float | None = self._channel.call("budget")["seconds_left"]
        return seconds

    def seconds_to_train(self) -> float | None:
        """Return the time that is left for updates, without what is kept for saving and submitting."""
        budget = self._channel.call("budget")
        left: float | None = budget["seconds_left"]
        # A learner that keeps to its time ends a little before the loop would end it.
        return None if left is None else left - 1.2 * self._reserve.seconds(budget["seconds"], left)

    def note(self, text: str) -> None:
        """Show a message to the user, and add it to the transcript."""
        self._channel.call("note", text=text)

    def record(self, kind: str, /, **fields: Json) -> None:
        """Append an event to `events.jsonl`."""
        self._channel.call("record", kind=kind, fields=fields)
