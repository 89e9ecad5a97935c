"""The shape of `run.json`, as far as `playfield resume` acts on it."""

from typing import Annotated, Any, Literal, get_args

import msgspec

from harness.store.files import Damaged

_State = Literal["waiting", "running", "finished", "incomplete", "interrupted", "dry_run"]
STATES: tuple[str, ...] = get_args(_State)
Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]


class _Spent(msgspec.Struct):
    tokens: Count
    estimated_tokens: Count
    cost_usd: Amount | None
    actions: Count = 0
    seconds: Amount = 0
    waited_seconds: Annotated[float, msgspec.Meta(ge=-1e18, le=1e18)] = 0


class _Training(msgspec.Struct):
    draws: Count
    explored: dict[str, float | bool]


class _Score(msgspec.Struct):
    episodes: Count


class _Agent(msgspec.Struct):
    caveat: str | None = None
    earlier_versions: list[Any] = []
    earlier_providers: list[Any] = []


class _Task(msgspec.Struct):
    state: _State
    scores: dict[str, _Score]
    error: str | None = None
    stop_reason: str | None = None
    ending: str | None = None
    example_given: bool = False
    spent: _Spent | msgspec.UnsetType = msgspec.UNSET
    training: _Training | msgspec.UnsetType = msgspec.UNSET
    agent: _Agent | msgspec.UnsetType = msgspec.UNSET


class _Problem(msgspec.Struct):
    tasks: list[str]


class _Config(msgspec.Struct):
    problem: _Problem


class _Run(msgspec.Struct):
    state: _State
    command: Literal["run", "score"]
    key_fingerprint: str
    started: str | None
    config: _Config
    tasks: dict[str, _Task]
    sweep: str | None = None
    resumed: list[dict[str, Any]] = []


def check_record(record: dict[str, Any]) -> None:
    try:
        run = msgspec.convert(record, _Run)
    except (msgspec.ValidationError, OverflowError, UnicodeError) as error:
        raise Damaged(f"run.json is not in its format ({error})") from error
    if list(run.tasks) != run.config.problem.tasks:
        raise Damaged("the tasks in run.json are not those of its settings")
    if run.state in ("finished", "dry_run") and any(task.state != run.state for task in run.tasks.values()):
        raise Damaged("run.json says that the run is done, and that a task is not")
