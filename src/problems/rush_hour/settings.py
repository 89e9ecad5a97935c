"""Rush Hour's settings, and the tasks that they allow."""

from pathlib import Path

from pydantic import PositiveInt

from harness import InputError, ProblemSettings, unknown_name
from problems.rush_hour import official

GENERATED, LARGE, FILE = "generated", "large", "file"
MOST_GENERATED_MOVES = 25
"""Puzzles of more moves are too rare to be made on demand."""


class RushHourSettings(ProblemSettings):
    max_steps: PositiveInt = 150
    """The length of an episode, in steps of one cell."""
    min_moves: PositiveInt = 1
    """Leaves out puzzles that fewer moves solve. A slide of any length is one move."""
    max_moves: PositiveInt = 15
    """Leaves out puzzles that need more moves. The database's hardest needs 60."""
    equal_shares: bool = False
    """Whether the generator makes each count from `min_moves` to `max_moves` equally often."""
    shaping: bool = False
    """Whether the reward also pays for clearing the red car's way and driving it on."""
    published_order: bool = False
    """Whether `easy_test` and `easy_valid` are played in their published order, instead of one that the key decides."""


def resolved(settings: RushHourSettings) -> RushHourSettings:
    if settings.min_moves > settings.max_moves:
        raise InputError(
            f"problem.min_moves ({settings.min_moves}) is above problem.max_moves ({settings.max_moves}). "
            "Raise problem.max_moves."
        )
    data = _data(settings)
    tasks = settings.tasks or [_default_task(settings, data)]
    for task in tasks:
        _check_task(settings, task, data)
    if settings.data and {GENERATED, LARGE}.issuperset(tasks):
        raise InputError(f"the task {tasks[0]!r} reads no file. Leave problem.data out, or set problem.tasks=[file].")
    if settings.published_order and settings.seed is not None:
        raise InputError("problem.seed draws other lists, and problem.published_order fixes them. Set only one.")
    return settings.model_copy(update={"data": data and str(data), "tasks": tasks})


def _data(settings: RushHourSettings) -> Path | None:
    if settings.data is None:
        fetched = official.DATA_SET.folder / official.FILE_NAME
        is_generated = settings.suite == "hard" or settings.equal_shares
        is_wanted = not {GENERATED, LARGE}.issuperset(settings.tasks) if settings.tasks else not is_generated
        return fetched if is_wanted and fetched.is_file() else None
    given = Path(settings.data)
    for path in (given, given / official.FILE_NAME, given / f"{official.FILE_NAME}.gz"):
        if path.is_file():
            return path
    cause = (
        f"has no {official.FILE_NAME}" if given.is_dir() else "is not a file" if given.exists() else "does not exist"
    )
    raise InputError(f"problem.data: {given} {cause}. Give one file of puzzles, plain or .gz.")


def _is_filtered(settings: RushHourSettings) -> bool:
    return (settings.min_moves, settings.max_moves) != (1, official.EASY_MOVES)


def _default_task(settings: RushHourSettings, data: Path | None) -> str:
    if settings.suite == "hard":
        return LARGE
    if data is None:
        return GENERATED
    is_whole = settings.published_order or data.stat().st_size in official.SIZES
    return official.EASY_TEST if is_whole and not _is_filtered(settings) else FILE


def _check_task(settings: RushHourSettings, task: str, data: Path | None) -> None:
    if task not in (known := [GENERATED, LARGE, FILE, *official.TASKS]):
        raise InputError(unknown_name("task", task, known))
    if data is None and task not in (GENERATED, LARGE):
        raise InputError(f"the task {task!r} needs puzzles. Run `playfield data fetch rush_hour`, or set problem.data.")
    if _is_filtered(settings) and task not in (GENERATED, FILE):
        raise InputError(
            f"the task {task!r} has its own puzzles. Leave problem.min_moves and problem.max_moves out, "
            f"or choose the task {FILE!r} or {GENERATED!r}."
        )
    if settings.equal_shares and task != GENERATED:
        raise InputError(f"problem.equal_shares is for the task {GENERATED!r}, not {task!r}. Leave one of them out.")
    if settings.published_order and task not in (official.EASY_TEST, official.EASY_VALID):
        raise InputError(f"the task {task!r} has no published order. Leave problem.published_order out.")
    name, needed = ("max_moves", settings.max_moves) if settings.equal_shares else ("min_moves", settings.min_moves)
    if task == GENERATED and needed > MOST_GENERATED_MOVES:
        raise InputError(
            f"the generator can't be relied on for more than {MOST_GENERATED_MOVES} moves. "
            f"Lower problem.{name}, or use the database: `playfield data fetch rush_hour`."
        )
