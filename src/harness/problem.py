"""The problem interface: rules, starts and a description."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

from harness.settings import ProblemSettings

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

    from harness.batched import BatchedRules
    from harness.datasets import DataSet
    from harness.panels import Panel
    from harness.spaces import Box, Discrete
    from harness.splits.sources import Source
    from harness.tutoring import Tutor

Json: TypeAlias = Any
"""Plain data: None, bools, numbers, strings, and lists and string-keyed dicts of them."""

Files: TypeAlias = Mapping[str, str]
"""Text files by relative path."""

Finder: TypeAlias = Callable[[str], Iterable[tuple[int, int, Json]]]
"""Given untrusted text, yields each position written in it: where it begins and ends, and the position as a start."""

S = TypeVar("S", bound=ProblemSettings)


class Extra(NamedTuple):
    """An optional part of a distribution: `pip install '.[name]'`."""

    name: str
    modules: Sequence[str]
    """Top-level modules that are there once it is installed."""
    python: tuple[int, int] = (3, 11)
    """The oldest Python that it installs on."""


class Game(ABC):
    """One episode's state. The same start, noise seed and actions must always give the same game.

    The engine owns the step limit, and may keep many games of one problem open at once.
    """

    __slots__ = ()

    @abstractmethod
    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        """Return the frame, the available actions and `info`: all that a controller may see.

        The caller may keep them, so they must not change when the game goes on.
        """

    @abstractmethod
    def step(self, action: Json) -> tuple[float, bool, bool]:
        """Apply an untrusted action. Return the reward, whether the game is over and whether it is solved.

        Raise `InvalidAction`, with nothing changed, if it is no action of this game.
        """

    @abstractmethod
    def text(self) -> str:
        """The state as a person or a language model would read it."""

    @abstractmethod
    def picture(self) -> Image:
        """The state as an RGB picture, of the same size throughout the episode."""

    def metrics(self) -> dict[str, float]:
        """The problem's own measures of the episode so far. Summaries give their means."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release what the game holds."""


class Problem(ABC, Generic[S]):
    """One task of a problem. The constructor reads no file, so that replay needs none."""

    settings_class: ClassVar[type[ProblemSettings]] = ProblemSettings
    rules_version: ClassVar[int] = 1
    """Raised whenever a recorded episode could replay differently."""
    starts_version: ClassVar[int] = 1
    """Raised whenever the generator, the reader, identities or families give other results."""
    hidden_packages: ClassVar[Sequence[str]] = ()
    """Third-party packages that hold the game, and that no sandbox may see."""
    extra: ClassVar[Extra | None] = None
    """What must be installed to play it. The class itself must import without that, and quickly."""
    has_hard_suite: ClassVar[bool] = False
    """Whether `resolve` honours `problem.suite=hard`."""
    reset_actions: ClassVar[Sequence[Json]] = ()
    """Actions by which the game restarts itself. With any, a live game is never reset from outside."""
    data_sets: ClassVar[Sequence[DataSet]] = ()
    """What `playfield data fetch` gets."""
    panels: ClassVar[Sequence[Panel]] = ()
    """What the viewer adds for its runs."""

    max_steps: int

    def __init__(self, settings: S, task: str) -> None:
        self.settings = settings
        self.task = task

    @classmethod
    @abstractmethod
    def resolve(cls, settings: S) -> S:
        """Check the settings, and return them with `tasks`, and any data that was found, filled in."""

    @classmethod
    def packages_to_hide(cls, settings: S) -> Sequence[str]:
        """More packages to hide, from the runs with these settings alone."""
        return ()

    @abstractmethod
    def source(self) -> Source:
        """Where the task's starts come from. The core splits them and orders them."""

    @abstractmethod
    def new_game(self, start: Json, noise_seed: int) -> Game:
        """Begin an episode. All chance in it comes from `noise_seed`."""

    @abstractmethod
    def identity(self, start: Json) -> bytes:
        """The start, in a form that is the same under all the problem's symmetries."""

    def family(self, start: Json) -> bytes:
        """The part of a start that play cannot change, canonical likewise. Splits are made by it."""
        return self.identity(start)

    def difficulty(self, start: Json) -> str | None:
        """A label by which results are broken down. Digits in labels sort as numbers."""
        return None

    def steps_allowed(self, start: Json) -> int:
        """The step limit of one start, where it is tighter than `max_steps`."""
        return self.max_steps

    def solve(self, start: Json) -> list[Json] | None:
        """A solution with the fewest steps, or None where none can be had with bounded work.

        The bound is a count and never a time, so that the answer is the same on every machine.
        """
        return None

    def optimal_steps(self, start: Json) -> int | None:
        """The length of that solution. Asked for each solved episode, in scoring and in `verify`."""
        solution = self.solve(start)
        return None if solution is None else len(solution)

    def charged_metrics(self, metrics: Mapping[str, float], explored: Mapping[str, float]) -> dict[str, float]:
        """More metrics for a summary, from its own and the sums of `Game.metrics` over all earlier play."""
        return {}

    def action_space(self) -> Discrete | Box | None:
        """All actions, for `playfield serve`'s Gymnasium client; None if they are of another kind."""
        return None

    def play_data(self) -> Mapping[str, NDArray[Any]] | None:
        """Recorded play for offline learning (`observations`, `actions`, `terminals`), if there is any."""
        return None

    def batched(self) -> BatchedRules | None:
        """The JAX form of the rules, if there is one."""
        return None

    def tutor(self) -> Tutor | None:
        """Demonstrations for language models, if the problem is a chat that has them."""
        return None

    @abstractmethod
    def describe_interface(self) -> str:
        """The form of observations and actions, in Markdown. Every prompt has it."""

    @abstractmethod
    def describe_rules(self) -> str:
        """The goal, the rules and the rewards, in Markdown. `info_mode=minimal` withholds it."""

    def helper_files(self) -> Files:
        """Files for the workspace's `framework` folder, such as named constants."""
        return {}

    def example_controller(self) -> Files:
        """A controller that really plays: `solution.py` and what it needs. Empty if there is none."""
        return {}

    def example_world_model(self) -> Files:
        """For `cwm`: a `world_model/` that is right, and a `goal.py` that can be planned for."""
        return {}

    def draw(self, frame: Json) -> Image | None:
        """A picture of a frame alone, which a model may have made up: it may raise for one that makes no sense."""
        return None

    def finder(self, starts: Iterable[Json]) -> Finder | None:
        """For the audit: finds positions of the same sizes as these starts, in text whose escapes are undone.

        Give one only if play on `train` can never show a test start, or honest runs would have findings.
        """
        return None

    def engine_versions(self) -> dict[str, str]:
        """Versions and hashes of third-party code that plays. Replay is skipped where they differ."""
        return {}

    @classmethod
    def read_starts(cls, path: Path) -> Iterator[tuple[Json, str]]:
        """Yield each start of a level file with its name there. Raise `InputError` for a bad file."""
        return iter(())
