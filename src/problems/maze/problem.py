"""Mazes as a Playfield problem."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from PIL.Image import Image

from harness import BatchedRules, Discrete, Files, Generated, InputError, Json, Listed, Problem, Source, unknown_name
from problems.maze import description, hard, layouts, picture, starts
from problems.maze.paths import MOVES, Floor, Pairs, Start, level_of, shortest_path
from problems.maze.plans import PANELS
from problems.maze.reader import Map, read_maps
from problems.maze.rules import CHARACTERS, CODES, Walk
from problems.maze.settings import MazeSettings

DEFAULT, FILE, HARD, UNSEEN = "16x16_rooms_v1", "file", "hard", "unseen_"
KINDS = {
    **layouts.MAPS,
    **{UNSEEN + name: kind for name, kind in layouts.MAPS.items() if kind.seed is not None},
}
FILE_TASKS = (FILE, UNSEEN + FILE)
TASKS = (*KINDS, HARD, *FILE_TASKS)

_DIFFICULTY_BAND = 5


class Maze(Problem[MazeSettings]):
    """Grid mazes. Tasks: nine maps, such as 16x16_rooms_v1; unseen_<map> (new layouts); hard; file (your own)."""

    settings_class = MazeSettings
    has_hard_suite = True
    panels = PANELS

    def __init__(self, settings: MazeSettings, task: str) -> None:
        super().__init__(settings, task)
        self.max_steps = settings.max_steps
        self._holds_out_layouts = task == HARD or task.startswith(UNSEEN)

    @classmethod
    def resolve(cls, settings: MazeSettings) -> MazeSettings:
        tasks = settings.tasks or [HARD if settings.suite == "hard" else FILE if settings.data else DEFAULT]
        for task in tasks:
            if task not in TASKS:
                raise InputError(unknown_name("task", task, TASKS))
            if task in FILE_TASKS and not settings.data:
                raise InputError(f"the task {task!r} plays your own maps. Set problem.data to their file.")
        if settings.data and set(tasks).isdisjoint(FILE_TASKS):
            raise InputError(
                f"the task {tasks[0]!r} does not use problem.data. Remove it, or set problem.tasks=[file]."
            )
        settings = settings.model_copy(update={"tasks": tasks})
        if HARD in tasks:
            settings = _for_hard_task(settings)
        if settings.start_level > settings.max_level:
            raise InputError(
                f"problem.start_level ({settings.start_level}) is above problem.max_level ({settings.max_level}). "
                "Raise problem.max_level."
            )
        if settings.max_level > settings.max_steps:
            raise InputError(
                f"level {settings.max_level} cannot be solved in {settings.max_steps} steps. "
                "Lower problem.max_level, or raise problem.max_steps."
            )
        if not settings.slippery and settings.slippery_prob != _default("slippery_prob"):
            raise InputError("problem.slippery_prob has no effect by itself. Set problem.slippery=true as well.")
        for task in tasks:
            if task in FILE_TASKS:
                _check_own_maps(settings)
            elif task in KINDS and not starts.all_pairs(KINDS[task].fixed(), settings.levels):
                raise _too_short(f"the task {task!r}", settings)
        return settings

    def source(self) -> Source:
        levels = self.settings.levels
        if self.task == HARD:
            return Generated(hard.draw)
        if self.task in FILE_TASKS:
            return Listed(starts.on_own_maps(_own_maps(self.settings), levels))
        return (starts.on_new_layouts if self._holds_out_layouts else starts.on_fixed_map)(KINDS[self.task], levels)

    @classmethod
    def read_starts(cls, path: Path) -> Iterator[tuple[Start, str]]:
        """One start stands for each map, since the others depend on the range of levels."""
        for number, own in enumerate(read_maps(path)):
            floor = Floor(own.layout)
            start = Pairs(floor, range(1, 2), floor.cells())[0]
            if own.start and own.goal:
                start["start"], start["goal"] = own.start, own.goal
            yield start, str(number)

    def new_game(self, start: Start, noise_seed: int) -> Walk:
        return Walk(start, noise_seed, self.settings)

    def identity(self, start: Start) -> bytes:
        return "\n".join([*start["layout"], str([*start["start"], *start["goal"]])]).encode()

    def family(self, start: Start) -> bytes:
        return layouts.canonical(start["layout"]) if self._holds_out_layouts else self.identity(start)

    def difficulty(self, start: Start) -> str:
        low = (level_of(start) - 1) // _DIFFICULTY_BAND * _DIFFICULTY_BAND + 1
        return f"level {low}-{low + _DIFFICULTY_BAND - 1}"

    def steps_allowed(self, start: Start) -> int:
        return hard.steps_allowed(start) if self.task == HARD else self.max_steps

    def solve(self, start: Start) -> list[int] | None:
        """Under noise, no list of actions is sure to arrive."""
        return None if self.settings.is_noisy else shortest_path(start)

    def optimal_steps(self, start: Start) -> int:
        return level_of(start)

    def batched(self) -> BatchedRules:
        from problems.maze.batched import BatchedMaze

        return BatchedMaze(self.settings, is_one_map=self.task in layouts.MAPS)

    def action_space(self) -> Discrete:
        return Discrete(len(MOVES))

    def describe_interface(self) -> str:
        return description.interface(self.settings)

    def describe_rules(self) -> str:
        episodes = f"The shortest path has {self.settings.start_level} to {self.settings.max_level} moves"
        if self.task in FILE_TASKS:
            episodes += ", unless the maze's author chose both the start and the goal"
        unseen = "layouts" if self._holds_out_layouts else "pairs of a start and a goal"
        episodes += f". Episodes are held out by their {unseen}."
        return description.rules(self.settings, f"{hard.RULES} {episodes}" if self.task == HARD else episodes)

    def draw(self, frame: Json) -> Image:
        characters = dict(zip(CODES.values(), CHARACTERS, strict=True))
        return picture.draw(["".join(characters[tuple(cell)] for cell in row) for row in frame])

    def example_controller(self) -> Files:
        return {"solution.py": (files(__package__) / "example.py").read_text()}


def _default(name: str) -> object:
    return MazeSettings.model_fields[name].default


def _for_hard_task(settings: MazeSettings) -> MazeSettings:
    if len(settings.tasks) > 1:
        raise InputError(f"the task {HARD!r} has a view and levels of its own. Run it by itself.")
    if settings.is_noisy:
        raise InputError(f"noise would make some levels of the task {HARD!r} unsolvable. Turn the noise off.")
    for name, value in hard.SETTINGS.items():
        if getattr(settings, name) not in (value, _default(name)):
            raise InputError(f"the task {HARD!r} sets problem.{name} to {value}. Remove yours, or choose another task.")
    return settings.model_copy(update=hard.SETTINGS)


def _own_maps(settings: MazeSettings) -> list[Map]:
    maps = list(read_maps(Path(settings.data or "")))
    if not maps:
        raise InputError(f"{settings.data} has no maze map. Write rows of # (wall) and . (floor), and no other pieces.")
    return maps


def _check_own_maps(settings: MazeSettings) -> None:
    for own in _own_maps(settings):
        floor, mark, name = (
            Floor(own.layout),
            own.start or own.goal,
            f"{settings.data}:{own.line}: the map that begins here",
        )
        if own.start and own.goal:
            level = level_of({"layout": own.layout, "start": own.start, "goal": own.goal})
            if level > settings.max_steps:
                raise InputError(f"{name} takes {level} steps from S to G. Raise problem.max_steps to that or more.")
        elif not any(floor.within(cell, settings.levels) for cell in ([floor.cell(mark)] if mark else floor.cells())):
            raise _too_short(name, settings)


def _too_short(what: str, settings: MazeSettings) -> InputError:
    return InputError(f"{what} has no shortest path as long as {settings.start_level}. Lower problem.start_level.")
