"""Typed settings. Hydra composes the values; nothing starts until they have passed through here."""

import os
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializeAsAny,
)

Split = Literal["train", "valid", "test", "all"]


def _absolute(path: str) -> str:
    if not path:
        raise ValueError("a path cannot be empty")
    return os.path.abspath(os.path.expanduser(path))


def _one_component(name: str) -> str:
    if name in ("", ".", "..") or "/" in name or not name.isprintable() or len(name.encode()) > 200:
        raise ValueError("it must be usable as one folder's name")
    return name


def as_list(value: Any) -> Any:
    if value is None:
        return []
    return [value] if isinstance(value, str) else value


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


Text = Annotated[str, BeforeValidator(_number_as_text)]
UserPath = Annotated[Text, AfterValidator(_absolute)]
FolderName = Annotated[Text, AfterValidator(_one_component)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Megabytes = Annotated[int, Field(ge=1, le=1 << 24)]
Memory = Annotated[int, Field(ge=32, le=1 << 24)]
Processes = Annotated[int, Field(ge=1, le=1 << 20)]


class Settings(BaseModel):
    """Base of all settings: immutable, and an unknown key or a wrong type is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True)


class PluginSettings(Settings):
    name: str
    """The registered name of the plugin."""

    changeable_on_resume: ClassVar[tuple[str, ...]] = ()
    """Settings that describe the machine and not the experiment, so that `playfield resume` may be given others."""


class ProblemSettings(PluginSettings):
    tasks: Annotated[list[FolderName], BeforeValidator(as_list)] = []
    """The tasks to run; empty for the problem's default."""
    data: UserPath | None = None
    """A level file or a data set's folder."""
    lifecycle: Literal["multi_instance", "single_instance"] = "multi_instance"
    """Whether each episode is a new game, or one live game goes on."""
    info_mode: Literal["informative", "minimal"] = "informative"
    """`minimal` keeps the rules out of the prompt."""
    suite: Literal["default", "hard"] = "default"
    """`hard` makes the default tasks those that the example controller does not saturate."""
    seed: int | None = None
    """Draws other episode lists from the same splits."""

    training_only: ClassVar[tuple[str, ...]] = ()
    """Settings that change only what a trainer learns from, so that scores still compare across them."""


class Limits(Settings):
    max_turns_per_task: PositiveInt | None = 350
    """Messages sent to the agent."""
    max_consecutive_no_tool_turns: PositiveInt | None = 15
    """Turns in a row without a tool call."""
    max_tool_calls: PositiveInt | None = None
    """Tool calls in one task."""
    max_seconds_per_task: Seconds | None = None
    """The agent's wall time, submissions included and the final score excluded."""
    max_tokens: PositiveInt | None = None
    """A model's tokens in one task: input, cached or not, and output."""
    max_cost_usd: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """What those tokens cost at `agent.price`."""
    max_sweep_cost_usd: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """What all tasks of a run or a sweep cost together. Those that it stops get no score, and can be resumed."""
    max_actions_per_task: PositiveInt | None = None
    """Actions spent exploring."""
    max_actions_per_episode: PositiveInt | None = None
    """Steps of any episode, explored or scored."""
    experiment_deadline_unix: Seconds | None = None
    """The Unix time at which every agent is stopped."""
    agent_memory_mb: Memory = 8192
    """Memory of the agent's processes, plus their temporary files."""
    agent_max_processes: Processes = 512
    """The agent's processes and threads."""
    agent_max_file_mb: Megabytes = 16384
    """The largest file that the agent can write."""


class ControllerSettings(Settings):
    n_episodes: PositiveInt = 200
    """Episodes of the final score."""
    n_valid_episodes: PositiveInt = 50
    """Episodes that a submission is scored on."""
    split: Split = "test"
    """What the final plays: `test` or `valid`, and for `score` also `train` or `all`."""
    final: Literal["last", "best"] = "last"
    """Which submission the final scores."""
    max_moves: PositiveInt | None = 2500
    """Steps of a scored episode, where the problem's own limit is not lower."""
    seconds_per_episode: Seconds = 10.0
    """CPU time for an episode's decisions."""
    seconds_to_load: Seconds = 60.0
    """CPU time for importing `solution.py` and running `get_controller()`."""
    memory_mb: Memory = 2048
    """Memory of the controller's processes, plus their temporary files."""
    max_processes: Processes = 128
    """The controller's processes and threads."""
    max_size_mb: Megabytes = 256
    """Total size of a submission's files."""
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 64
    """Episodes that `act_batch` plays together."""
    workers: Annotated[int, Field(ge=1, le=256)] | None = None
    """Sandboxes that play at once; null for one more than there are cores, up to four, or for one on a GPU."""
    n_videos: NonNegativeInt = 2
    """How many of the final's first episodes are saved as GIFs."""
    options: dict[str, bool | int | float | str | None] = {}
    """Values for the controller, which reads them as JSON in `$PLAYFIELD_OPTIONS`: +controller.options.cap=4."""
    gpu: bool = False
    """Give the controller the machine's NVIDIA GPUs."""
    exit_task_enabled: bool = True
    """Whether the agent may end its task early."""


class RunSettings(Settings):
    agent: SerializeAsAny[PluginSettings]
    problem: SerializeAsAny[ProblemSettings]
    protocol: SerializeAsAny[PluginSettings]
    features: dict[str, SerializeAsAny[Settings]] = {}
    controller: ControllerSettings = ControllerSettings()
    limits: Limits = Limits()
    sandbox: Literal[True, False, "bubblewrap", "landlock"] = True
    """`true` takes bubblewrap, or else Landlock; a name demands that one. `false` is unconfined, and stamped so."""
    sandbox_read_only: Annotated[list[UserPath], BeforeValidator(as_list)] = []
    """More paths that agents and controllers may read."""
    dry_run: bool = False
    """Write the workspace and the prompt, and start nothing."""
    first_obs_in_prompt: bool = False
    """Show a training start in the prompt."""
    seed: int = 0
    """Seeds exploration and the controller's random numbers; never the test list."""
    output_root: UserPath = Field("experiments", validate_default=True)
    """Where run folders go."""
    experiment_name: FolderName = "dev"
    """The folder under `output_root` that groups runs."""
    parallel_workers: Annotated[int, Field(ge=1, le=256)] = 1
    """Tasks that run at once on this machine, of one run or of a sweep's."""
    n_attempts_per_task: Annotated[int, Field(ge=1, le=10_000)] = 1
    """Runs of the same settings, each with a seed of its own."""


def step_limit(own_limit: int, settings: RunSettings, *, scored: bool) -> int:
    """The length of an episode: the lowest of the limits that apply to it."""
    limits = [own_limit, settings.limits.max_actions_per_episode, scored and settings.controller.max_moves]
    return min(limit for limit in limits if limit)
