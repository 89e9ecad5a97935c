"""What a run folder stores: the names of its files, a struct for each kind of document, and their migrations.

docs/reference/run-format.md describes every field. A field whose default is None is left out of the file until it has
a value. Hashes and signatures are always taken of a document as it is stored, and never of its struct.
"""

import json
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType

from harness.engine import episode
from harness.errors import Unreadable
from harness.util.documents import check_format, valid_unicode

RUN_FILE, AUDIT_FILE, EVENTS = "run.json", "audit.json", "events.jsonl"
CONTROLLER, EPISODES, SUMMARY, VIDEOS, RECEIPT = "controller", "episodes.jsonl", "summary.json", "videos", ".complete"
FINAL, DIALOGUES = "final", "dialogues.jsonl"
SCORE_GROUPS = ("checkpoints", "selection", "submissions")
"""The folders of a task that hold its numbered scores."""

RUN_FORMAT = 2
"""In format 1, the signature covers only the settings and the command."""
SUMMARY_FORMAT = 2
"""It also names the rules of scoring. In format 1, the objective is always the solve rate."""
EPISODE_FORMAT = episode.FORMAT
RECEIPT_FORMAT = 2
"""In format 1, the signature is a keyed hash, which only the key itself can check."""
EVENT_FORMAT = 1
AUDIT_FORMAT = 1
DIALOGUE_FORMAT = 1

State = Literal["waiting", "running", "finished", "incomplete", "interrupted", "dry_run"]
DONE = ("finished", "dry_run")
SOLVE_RATE, RETURN = "solve_rate", "return"

Format = Annotated[int, Meta(ge=1)]
Count = Annotated[int, Meta(ge=0, le=1 << 62)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]
Rate = Annotated[float, Meta(ge=0, le=1)]
Measure = Annotated[int, Meta(ge=-(1 << 62), le=1 << 62)] | float | bool | None
"""A value of a problem's own metric. NaN is read as None."""

T = TypeVar("T")


class _Record(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Spent(_Record, frozen=True, kw_only=True):
    """What a task's agent has used. `cost_usd` is None if the price of any request is unknown."""

    turns: Count
    tool_calls: Count
    actions: Count
    seconds: Amount
    waited_seconds: Annotated[float, Meta(ge=-1e18, le=1e18)]
    tokens: Count
    estimated_tokens: Count
    cost_usd: Amount | None
    episodes: Count | None = None
    submitted_actions: Count | None = None
    submitted_episodes: Count | None = None
    failed_tokens: Count | None = None
    failed_cost_usd: Amount | None = None


class TrainingProgress(_Record, frozen=True):
    """How many `train` starts were drawn, and the sums of the problem's metrics over all play so far."""

    draws: Count
    explored: dict[str, Measure]


class ScoreEntry(_Record, frozen=True):
    """A score that is complete. It is listed only after its receipt has been written."""

    episodes: Count


class TaskRecord(_Record, frozen=True, kw_only=True):
    """One task in `run.json`."""

    state: State
    scores: dict[str, ScoreEntry]
    error: str | None = None
    seen_before: dict[str, str] | None = None
    # These six are written together, when the task begins.
    rules_version: int | None = None
    engine: dict[str, Any] | None = None
    data_fingerprint: str | UnsetType | None = UNSET
    starts_version: int | None = None
    held_out: list[str] | None = None
    example_given: bool | None = None
    solver_labels: bool | None = None
    """True once its trainer has asked for a solver's labels, or if one of its origins had them."""
    oracle_goals: bool | None = None
    """The same for the numbers of an observation that goals are about."""
    agent: dict[str, Any] | None = None
    """What the agent says of itself, under any names that it likes."""
    test_sent_to: list[str] | None = None
    """The providers that a player has shown the test starts to. Each is listed before its first request."""
    spent: Spent | None = None
    training: TrainingProgress | None = None
    ending: str | None = None
    stop_reason: str | None = None
    metrics: dict[str, Any] | None = None
    undermined_by: list[str] | None = None

    def is_held_out(self, score: str, split: str) -> bool:
        """Return whether a score plays starts that nobody has seen.

        A final on `valid` does not, if submissions got feedback on the same starts.
        """
        had_feedback = not all(map(is_on_the_finals_list, self.scores))
        is_seen_again = split == "valid" and is_on_the_finals_list(score) and had_feedback
        return split in (self.held_out or ()) and split not in (self.seen_before or ()) and not is_seen_again


class Origin(msgspec.Struct, kw_only=True):
    """One task of an earlier run, as far as it decides which starts were seen."""

    place: str = ""
    """The folder or the file that tells of it."""
    command: str
    key_fingerprint: str
    problem: str
    task: str
    settings: dict[str, Any] | None = None
    """The problem's settings, less those that can't change the splits. A lone summary does not give them."""
    has_data: bool = False
    data_fingerprint: str | None = None
    starts_version: int | None = None
    split: str = "test"
    holds_out: bool = True
    solver_labels: bool = False
    oracle_goals: bool = False
    fault: str | None = None
    """Why nothing that comes from it is held out, under any settings."""


class RunRecord(_Record, frozen=True, kw_only=True):
    """`run.json`, less its hash and its signature."""

    format: Format
    state: State
    started: str | None
    ended: str | None
    command: Literal["run", "score"]
    scored: str | None = None
    sweep: str | None = None
    key_fingerprint: str
    versions: dict[str, str]
    config: dict[str, Any]
    """The resolved settings. They stay plain data, since the run's plugins need not be installed."""
    tasks: dict[str, TaskRecord]
    controller_sha256: str | None = None
    origins: list[Origin] | None = None
    inputs_sha256: list[str] | None = None
    """The hash of the files and weights that the settings name, and another for each resume that found them changed."""
    sandbox: str | bool | None = None
    software: dict[str, Any] | None = None
    resumed: list[dict[str, Any]] | None = None


class EpisodeRecord(_Record, frozen=True, kw_only=True):
    """One line of `episodes.jsonl`. `Episode.record` gives all that a replay must reproduce."""

    format: Format
    index: Count
    outcome: str
    steps: Count
    decisions: Count
    episode_return: float = msgspec.field(name="return")
    optimal_steps: Count | Amount | None
    difficulty: str | None
    metrics: dict[str, Measure]
    start: Any
    noise_seed: int
    actions: list[Any]
    last_frame: str
    return_so_far: float | None = None
    stopped: bool | None = None
    plans: list[tuple[Count, Count]] | None = None
    notes: list[tuple[Count, Any]] | None = None
    origin: str | None = None
    error: str | None = None
    output: str | None = None

    def __post_init__(self) -> None:
        if self.outcome not in episode.OUTCOMES:
            raise ValueError("its outcome is not one of the six")
        if not 0 <= self.noise_seed < 1 << 64:
            raise ValueError("its noise seed is out of range")


class Exchange(_Record, frozen=True, kw_only=True):
    """One line of a player's `dialogues.jsonl`: a reply of its model, with the last message that it answers."""

    format: Format
    episode: Count
    step: Count
    position: str
    asked: str
    reply: str
    reasoning: str = ""
    cut_off: bool = False
    input_tokens: Count
    output_tokens: Count
    cost_usd: Amount | None


class Optimality(_Record, frozen=True):
    """The figures of the solved episodes whose shortest solution is known."""

    episodes: Count
    steps: Count
    optimal_steps: Count | Amount
    ratio: float
    solved_optimally: Count


class Difficulty(_Record, frozen=True):
    """The figures of the episodes that have one label of difficulty."""

    episodes: Count
    solved: Count | None
    optimality: Optimality | None


class Reference(_Record, frozen=True):
    """A floor or a ceiling: a value of a task's objective, and where it comes from."""

    value: Annotated[float, Meta(ge=-1e100, le=1e100)]
    source: str


class Summary(_Record, frozen=True, kw_only=True):
    """A score's figures, as `summary.json` holds them."""

    format: Format
    problem: str
    task: str
    split: str
    held_out: bool
    objective: str
    score: float | None
    score_interval: tuple[float, float] | None
    episodes: Count
    solved: Count | None
    solve_rate: Rate | None
    mean_return: float
    steps: Count
    decisions: Count
    decisions_per_episode: float
    outcomes: dict[str, Count]
    optimality: Optimality | None
    metrics: dict[str, Measure]
    interval: tuple[Rate, Rate] | None
    distinct_starts: Count
    distinct_families: Count
    trials: Count
    by_difficulty: dict[str, Difficulty]
    higher_is_better: dict[str, bool]
    explored: dict[str, Measure]
    episodes_wanted: Count
    pool_exhausted: bool
    skipped_levels: Count | None = None
    skipped: list[Any] | None = None
    repeated_levels: Count | None = None
    list_offset: Count
    step_limit: Count
    method: str
    seconds: float
    cpu_seconds: float
    sandbox: str | bool
    example_given: bool
    solver_labels: bool | None = None
    oracle_goals: bool | None = None
    controller_sha256: str
    key_fingerprint: str
    rules_version: int
    engine: dict[str, Any]
    data_fingerprint: str | None
    floor: Reference | None = None
    ceiling: Reference | None = None
    resumed_at: Count | None = None
    live: bool | None = None
    protocol: dict[str, Any] | None = None


class Receipt(_Record, frozen=True):
    """`.complete`: the SHA-256 of each of a score's files and of the run's settings, signed with the key."""

    format: Format
    files: dict[str, str]
    config_sha256: str
    signature: str


class AuditFinding(_Record, frozen=True):
    task: str
    check: str
    kind: str
    message: str
    undermines: bool


class AuditCheck(_Record, frozen=True):
    task: str
    name: str
    detail: str


class Audit(_Record, frozen=True):
    """`audit.json`, as far as it is read back. Nothing signs it."""

    run: str | None
    findings: list[AuditFinding]
    not_made: list[AuditCheck]
    tasks: dict[str, Any]


def is_on_the_finals_list(score: str) -> bool:
    """Return whether the score of this name plays the same episodes as the final."""
    return score == FINAL or score.startswith("checkpoints/")


def is_plain_name(name: str) -> bool:
    """Return whether this is one component of a path, which leads neither up nor anywhere else."""
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name and valid_unicode(name) == name


def to_dict(record: object) -> Any:
    """Return a struct as the plain data that is stored, and that public accessors return."""
    return msgspec.to_builtins(record, enc_hook=_as_builtin)


def _as_builtin(value: object) -> float | str:
    """NumPy's floats and strings derive from Python's, which is enough for `json` and not for msgspec."""
    if isinstance(value, float | str):
        return float(value) if isinstance(value, float) else str(value)
    raise TypeError(f"{type(value).__name__} cannot be stored as JSON")


def parse(document: object, kind: type[T], name: str) -> T:
    """Return plain data as a struct, or raise `Unreadable`. `name` says where the data is from."""
    try:
        return msgspec.convert(document, kind)
    except (msgspec.ValidationError, OverflowError, UnicodeError) as error:
        raise Unreadable(f"{name} is not in its format ({error})") from None


class _Plugin(msgspec.Struct):
    name: str


class _Problem(_Plugin):
    tasks: list[str]


class _Config(msgspec.Struct):
    """The settings that every reader may rely on."""

    agent: _Plugin
    protocol: _Plugin
    problem: _Problem
    controller: dict[str, Any]
    limits: dict[str, Any]
    features: dict[str, Any]


class _AgentFacts(msgspec.Struct):
    """The facts about an agent that a resume builds on."""

    caveat: str | None = None
    earlier_versions: list[Any] = []
    earlier_providers: list[Any] = []


def parse_run(document: dict[str, Any]) -> RunRecord:
    """Return `run.json` of any format as a struct, or raise `Unreadable`. Its signature is not looked at."""
    run = parse(document, RunRecord, RUN_FILE)
    if not run.tasks or list(run.tasks) != parse(run.config, _Config, f"the config in {RUN_FILE}").problem.tasks:
        raise Unreadable(f"the tasks in {RUN_FILE} are not those of its settings")
    if run.command == "score" and run.scored is None:
        raise Unreadable(f"{RUN_FILE} does not say what was scored")
    for name, task in run.tasks.items():
        parse(task.agent or {}, _AgentFacts, f"the agent in {RUN_FILE}")
        if not all(map(is_plain_name, [name, *(part for score in task.scores for part in score.split("/"))])):
            raise Unreadable(f"{RUN_FILE} lists a task or a score that is no folder of the run")
        if run.state in DONE and task.state != run.state:
            raise Unreadable(f"{RUN_FILE} says that the run is done, and that a task is not")
    return run


def parse_event(line: bytes, name: str) -> dict[str, Any]:
    """Return a line of a transcript, or raise `Unreadable`. Plugins add types and fields, so it stays a dict."""
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        raise Unreadable(f"{name} is not JSON") from None
    check_format(event, name, EVENT_FORMAT)
    if not isinstance(event, dict) or not isinstance(event.get("type"), str):
        raise Unreadable(f"{name} is not an event")
    return event


def migrate_summary(document: dict[str, Any]) -> dict[str, Any]:
    """Give a summary of format 1 the keys of today's. It keeps its `format`, which names the rules of its scoring."""
    if document["format"] > 1:
        return document
    return document | {
        "objective": SOLVE_RATE,
        "score": document.get("solve_rate"),
        "score_interval": document.get("interval"),
        "trials": document.get("distinct_starts"),
        "higher_is_better": {},
    }
