"""The problem interface: rules, starts and a description."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

from harness.settings import ProblemSettings

if TYPE_CHECKING:
    from random import Random

    from numpy.typing import NDArray
    from PIL.Image import Image

    from harness.datasets import DataSet
    from harness.panels import Panel
    from harness.splits.sources import Source
    from harness.tutoring import Tutor


class Discrete(NamedTuple):
    """A space of the `n` integers from `first` on, like Gymnasium's `Discrete`."""

    n: int
    first: int = 0


class Box(NamedTuple):
    """A space of arrays, as nested lists, between two bounds of the same shape, like Gymnasium's `Box`."""

    low: list[float]
    high: list[float]


class BatchedRules(ABC):
    """The JAX form of a problem whose actions are the integers below `n_actions`.

    A state is a pytree of arrays. Every method but `stack` takes one state, and is meant for `jax.vmap`
    and `jax.jit`. The trainer owns the step limit and resets, and gets its starts from the session,
    which serves `train` only.
    """

    n_actions: int
    """The number of actions."""
    actions_per_cell: int = 0
    """Set this if each action names a cell of the frame, as `actions_per_cell * (columns * row + column) + k`."""
    planes: ModuleType | None = None
    """A module whose `planes(frame)` gives a network's input: a JAX array of rows, columns and planes.

    Its source is copied into exported controllers, so it may import only libraries. Without it, each code that
    frames hold gets a plane. It may also have `effective_actions(frame)`, a mask of the actions that change
    something, which a trainer that masks actions applies on top of `legal`. For a controller to search, it needs
    `successors(frame)`, which yields in NumPy the actions that lead to each next frame, that frame, and `solved`.
    """
    agent_plane: int | None = None
    """The index of the plane that marks the agent's cell, if there is such a plane."""
    goal_plane: int | None = None
    """The index of the plane that marks the one goal cell, if there is such a plane. The goal may be out of view."""
    wall_plane: int | None = None
    """The index of the plane that marks the cells that no move can enter."""
    directions: Sequence[tuple[int, int]] = ()
    """The rows and columns by which each action moves the agent, if a rotated or reflected frame plays the same.

    Each plane must turn with the frame, as those of walls and goals do. A network can then tie its weights.
    """
    cell_directions: Sequence[int] = ()
    """Where actions name cells: the `k` that moves a cell's piece up, down, left and right, to tie weights likewise.

    The `planes` module then needs `directed_planes(frame)`, whose planes come in sets of four for those directions.
    """
    border: int = 0
    """The width of a border of wall that every frame has. A network need not compute on it."""
    has_fixed_walls: bool = False
    """Whether the wall plane is the same in every frame of the task, so that a network can do without it."""

    @abstractmethod
    def stack(self, starts: Sequence[Any]) -> Any:
        """Return the initial states of these starts, stacked along a leading axis."""

    @abstractmethod
    def step(self, state: Any, action: Any, rng: Any) -> tuple[Any, Any, Any, Any]:
        """Return the next state, the reward, `terminated` and `solved`. `rng` is a JAX key, for noise."""

    @abstractmethod
    def frame(self, state: Any) -> Any:
        """Return the observation: what the plain game gives as `frame`, as an integer array."""

    @abstractmethod
    def legal(self, state: Any) -> Any:
        """Return the action mask, which is true for each of `available_actions`."""

    def potential(self, state: Any) -> Any:
        """Return a state's potential, in units of reward. A trainer may use it for potential-based reward shaping."""
        return 0.0

    def simplified(self, state: Any, difficulty: Any, rng: Any) -> Any:
        """Return an easier form of a first state, for a curriculum. `difficulty` runs from 0 to 1, which is itself."""
        return state


class Labels(NamedTuple):
    """A solver's exact labels for N positions, from which a network can learn to imitate it.

    If the JAX form has an `agent_plane`, a position leaves the agent out, and is labelled for each cell on which the
    agent could stand. `distances` and `optimal` then have two more axes after the first, for the rows and columns.
    """

    frames: NDArray[Any]
    """The frame of each position."""
    distances: NDArray[Any]
    """The fewest steps that solve it, as [N]. It is -1 for a deadlock, and 0 where there is no label."""
    optimal: NDArray[Any]
    """Whether each action begins a shortest solution, as [N, actions]."""


Json: TypeAlias = Any
"""Any value that JSON can hold: None, bools, numbers, strings, and lists and string-keyed dicts of them."""

Files: TypeAlias = Mapping[str, str]
"""The contents of text files, by their relative paths."""

Finder: TypeAlias = Callable[[str], Iterable[tuple[int, int, Json]]]
"""A function that yields each position written in an untrusted text: its two offsets, and the position as a start."""

S = TypeVar("S", bound=ProblemSettings)


class Extra(NamedTuple):
    """An optional dependency group of a distribution, which `pip install '.[name]'` installs."""

    name: str
    modules: Sequence[str]
    """The top-level modules that can be imported once it is installed."""
    python: tuple[int, int] = (3, 11)
    """The oldest Python that it installs on."""


class Game(ABC):
    """The state of one episode (Gymnasium's `Env`). The same start, noise seed and actions must give the same game.

    The engine owns the step limit, and may keep many games of one problem open at once.
    """

    __slots__ = ()

    @abstractmethod
    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        """Return the frame, the available actions and `info`: all that a controller may see.

        The caller may keep them, so they must not change when the game goes on.
        """

    def observe_arrays(self) -> tuple[Any, Json, dict[str, Json]]:
        """Return what `observe` does, with NumPy arrays in place of any of the frame's nested lists.

        Override it where frames are large. Arrays reach a controller as bytes, and are its `obs.array`.
        """
        return self.observe()

    @abstractmethod
    def step(self, action: Json) -> tuple[float, bool, bool]:
        """Apply an untrusted action. Return the reward, whether the game has terminated, and whether it is solved.

        Raise `InvalidAction`, with nothing changed, if it is no action of this game.
        """

    @abstractmethod
    def text(self) -> str:
        """Render the state as text, for a person or a language model."""

    @abstractmethod
    def picture(self) -> Image:
        """Render the state as an RGB picture, of the same size throughout the episode."""

    def sample_action(self, rng: Random) -> Json:
        """Return a random action for the current state, by default one of the available actions.

        Override it where those are only examples. Scores depend on it, so use only `rng.random()`, whose values are
        the same in every version of Python.
        """
        available_actions = self.observe_arrays()[1]
        return available_actions[int(rng.random() * len(available_actions))]

    def action_name(self, action: Json) -> str | None:
        """Return a short name for a valid action in the current state, such as "up", or None if it has none."""
        return None

    def metrics(self) -> dict[str, float]:
        """Return the problem's own measures of the episode so far. Summaries give their means."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release what the game holds."""


class Problem(ABC, Generic[S]):
    """One task of a problem: its rules, its starts (initial states, or levels) and its description.

    The constructor must read no file, so that a replay needs none.
    """

    settings_class: ClassVar[type[ProblemSettings]] = ProblemSettings
    """The class of its settings, which appear under `problem.`."""
    rules_version: ClassVar[int] = 1
    """The version of the rules. Raise it whenever a recorded episode could replay differently."""
    starts_version: ClassVar[int] = 1
    """The version of the starts. Raise it whenever the generator, the reader, identities or families change."""
    hidden_packages: ClassVar[Sequence[str]] = ()
    """The third-party packages that hold the game, which no sandbox may see. A dotted name is a subpackage."""
    extra: ClassVar[Extra | None] = None
    """The optional dependencies that playing it needs. The class itself must import without them, and quickly."""
    has_hard_suite: ClassVar[bool] = False
    """Whether `resolve` honours `problem.suite=hard`."""
    has_secret_rules: ClassVar[bool] = False
    """Whether each task's rules are made from `secret`. Its starts must then hold them, so that a replay needs no key.

    Scores of such a task compare under one key only, and an export holds nothing that shows its play.
    """
    reset_actions: ClassVar[Sequence[Json]] = ()
    """The actions by which the game restarts itself. If there are any, a live game is never reset from outside."""
    data_sets: ClassVar[Sequence[DataSet]] = ()
    """The public data sets that `playfield data fetch` downloads for it."""
    level_forms: ClassVar[str] = ""
    """A phrase that names the file formats that `read_starts` reads. It is shown when a file has no level."""
    panels: ClassVar[Sequence[Panel]] = ()
    """The panels that the viewer adds for its runs."""
    higher_is_better: ClassVar[Mapping[str, bool]] = {}
    """The direction of each metric that has one. Only these metrics are ranked, or can be an objective."""

    max_steps: int
    """The step limit, at which an episode is truncated."""
    defines_success: bool = True
    """Whether the task says what it means to solve an episode. If it does not, no score has a solve rate."""
    default_objective: str | None = None
    """What the task is scored by, unless the settings say otherwise. None means the solve rate, or else the return."""
    is_noisy: bool = False
    """Whether the noise seed changes a game. A noisy task with too few starts repeats them under other seeds."""
    secret: bytes | None = None
    """With `has_secret_rules`, 32 bytes that follow from the key and the task, and from which the key can't be found.

    It is set before any start is drawn. It stays None where there is no key, as in a replay or a trainer.
    """

    def __init__(self, settings: S, task: str) -> None:
        self.settings = settings
        self.task = task

    @property
    def objective(self) -> str:
        """What the task is scored by: `solve_rate`, `return`, `spl`, or the name of one of the problem's metrics."""
        return self.settings.objective or self.default_objective or ("solve_rate" if self.defines_success else "return")

    @classmethod
    @abstractmethod
    def resolve(cls, settings: S) -> S:
        """Check the settings, and return them with `tasks`, and any data that was found, filled in."""

    @classmethod
    def packages_to_hide(cls, settings: S) -> Sequence[str]:
        """Return more packages to hide, only from runs with these settings."""
        return ()

    def as_recorded(self, rules_version: int, engine: Mapping[str, str]) -> Problem[S]:
        """Return the task as a stored run played it, given that run's rules version and `engine_versions`.

        Override this to keep earlier rules, or another version of a game, available for replaying and resuming.
        """
        return self

    @abstractmethod
    def source(self) -> Source:
        """Return where the task's starts come from. The core splits them and orders them."""

    @abstractmethod
    def new_game(self, start: Json, noise_seed: int) -> Game:
        """Begin an episode (Gymnasium's `reset`). All randomness in it must come from `noise_seed`."""

    @abstractmethod
    def identity(self, start: Json) -> bytes:
        """Return a canonical form of the start, which is the same under all of the problem's symmetries."""

    def family(self, start: Json) -> bytes:
        """Return a canonical form of the part of a start that play cannot change. A family lies in only one split."""
        return self.identity(start)

    def difficulty(self, start: Json) -> str | None:
        """Return a label by which results are broken down. Digits in labels sort as numbers."""
        return None

    def steps_allowed(self, start: Json) -> int:
        """Return the step limit of one start, which may be lower than `max_steps`."""
        return self.max_steps

    def solve(self, start: Json) -> list[Json] | None:
        """Return a solution with the fewest steps, or None if a bounded search finds none.

        The bound is a count and never a time, so that the answer is the same on every machine.
        """
        return None

    def optimal_steps(self, start: Json) -> int | None:
        """Return the length of a shortest solution. Scoring and `verify` call this for each solved episode."""
        solution = self.solve(start)
        return None if solution is None else len(solution)

    def charged_metrics(self, metrics: Mapping[str, float], explored: Mapping[str, float]) -> dict[str, float]:
        """Return more metrics for a summary, which charge for exploration.

        `metrics` are the summary's own, and `explored` has the sums of `Game.metrics` over all earlier play.
        """
        return {}

    def floor(self) -> tuple[float, str] | None:
        """Return the objective's value that normalises to 0, and its source. None leaves it to random play."""
        return None

    def ceiling(self) -> tuple[float, str] | None:
        """Return the objective's value that normalises to 1, and its source. A solve rate and `spl` need none."""
        return None

    def action_space(self) -> Discrete | Box | None:
        """Return the action space for `playfield serve`'s Gymnasium client, or None if it is of another kind."""
        return None

    def observation_space(self) -> Discrete | Box | dict[str, Discrete | Box] | None:
        """Return the space of a frame, or of each entry of a dict frame, for the same client. None means unknown.

        A bound of a `Box` may be a list of one number, which then holds for the whole array.
        """
        return None

    def play_data(self) -> Mapping[str, NDArray[Any]] | None:
        """Return a data set for offline learning (`observations`, `actions`, `terminals`), if there is one."""
        return None

    def goal_features(self) -> Sequence[int] | None:
        """Return the indices of the numbers in an observation that decide whether a goal is met, if they are known."""
        return None

    def batched(self) -> BatchedRules | None:
        """Return the JAX form of the rules, if there is one."""
        return None

    def labels(self, start: Json, seed: int) -> Labels | None:
        """Return exact labels for positions that play can reach from a start, or None if it is too large to solve.

        Every labelled state must be of the start's family, so that none is held out. Several threads call this at once.
        """
        return None

    def tutor(self) -> Tutor | None:
        """Return the source of demonstrations for language models, if the problem is a chat that has one."""
        return None

    @abstractmethod
    def describe_interface(self) -> str:
        """Describe the form of observations and actions, in Markdown. Every prompt includes this."""

    @abstractmethod
    def describe_rules(self) -> str:
        """Describe the goal, the rules and the rewards, in Markdown. `info_mode=minimal` withholds this."""

    def helper_files(self) -> Files:
        """Return files for the workspace's `framework` folder, such as named constants."""
        return {}

    def example_controller(self) -> Files:
        """Return a working controller: `solution.py` and what it needs. Return no files if there is none."""
        return {}

    def example_world_model(self) -> Files:
        """Return a correct `world_model/`, and a `goal.py` that can be planned for, for the `cwm` protocol."""
        return {}

    def draw(self, frame: Json) -> Image | None:
        """Render a frame without its game. A model may have made the frame up, so this may raise for an invalid one."""
        return None

    def finder(self, starts: Iterable[Json]) -> Finder | None:
        """Return a function by which the audit finds positions, of the same sizes as these starts, in unescaped text.

        Give one only if play on `train` can never show a test start, or honest runs would have findings.
        """
        return None

    def engine_versions(self) -> dict[str, str]:
        """Return the versions and hashes of third-party code that plays. Replay is skipped where they differ."""
        return {}

    @classmethod
    def tasks_in(cls, folder: Path) -> dict[str, dict[str, Json]]:
        """Return the tasks that a folder holds, each with the same few facts, for `playfield data check` to list."""
        return {}

    @classmethod
    def read_starts(cls, path: Path) -> Iterator[tuple[Json, str]]:
        """Yield each start of a level file with its name there. Raise `InputError` for a bad file.

        Yield nothing for a file of another kind. To skip single levels that cannot be played, use `playable_levels`.
        """
        return iter(())
