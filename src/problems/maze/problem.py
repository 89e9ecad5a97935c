"""Mazes as a Playfield problem, and what an agent is told about them."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL.Image import Image

from harness import (
    BatchedRules,
    Box,
    Discrete,
    Files,
    Generated,
    InputError,
    Json,
    Labels,
    Listed,
    Problem,
    Source,
    playable_levels,
    unknown_name,
)

from . import generator, rules
from .panels import PANELS
from .reader import Map, parse_maps, read_maps
from .rules import (
    CHARACTERS,
    CODES,
    GOAL_REWARD,
    MOVES,
    Floor,
    MazeGame,
    MazeSettings,
    Start,
    StartGoalPairs,
    costs,
    path_length,
    shortest_path,
)

DEFAULT, FILE, HARD, UNSEEN = "16x16_rooms_v1", "file", "hard", "unseen_"
KINDS = {
    **generator.MAPS,
    **{UNSEEN + name: kind for name, kind in generator.MAPS.items() if kind.seed is not None},
}
FILE_TASKS = (FILE, UNSEEN + FILE)
TASKS = (*KINDS, HARD, *FILE_TASKS)

_PUBLISHED_AT_LONG_LEVELS = ("16x16_rooms_v1", "16x16_obstacles_v1_25p", "24x24_obstacles_v1_15p")
_LONG_LEVELS = {"start_level": 20, "max_level": 30}
_DIFFICULTY_BAND = 5
_LARGEST_FULL_VIEW = 300_000  # Cells. Merely receiving larger frames would use much of a controller's time.


class Maze(Problem[MazeSettings]):
    """Grid mazes. Tasks: nine maps, such as 16x16_rooms_v1; unseen_<map> (new layouts); hard; file (your own)."""

    settings_class = MazeSettings
    has_hard_suite = True
    higher_is_better: ClassVar = {"path_efficiency": True, "success_weighted_efficiency": True, "blocked_moves": False}
    level_forms = "maps as rows of # (wall) and . (floor), as tables of 1 and 0, or as MovingAI's .map"
    panels = PANELS

    def __init__(self, settings: MazeSettings, task: str) -> None:
        super().__init__(_for_task(settings, task), task)
        self.max_steps, self.is_noisy = settings.max_steps, settings.is_noisy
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
        if settings.published_levels and any(getattr(settings, name) != _default(name) for name in _LONG_LEVELS):
            raise InputError("problem.published_levels sets the levels. Remove yours, or set it to false.")
        if (max_level := max(_for_task(settings, task).max_level for task in tasks)) > settings.max_steps:
            raise InputError(
                f"level {max_level} cannot be solved in {settings.max_steps} steps. "
                "Lower problem.max_level, or raise problem.max_steps."
            )
        if not settings.slippery and settings.slippery_prob != _default("slippery_prob"):
            raise InputError("problem.slippery_prob has no effect by itself. Set problem.slippery=true as well.")
        for task in tasks:
            if task in FILE_TASKS:
                _check_own_maps(settings)
            elif task in KINDS and not generator.all_pairs(KINDS[task].fixed(), settings.levels):
                raise _too_short(f"the task {task!r}", settings)
        return settings

    def source(self) -> Source:
        levels = self.settings.levels
        if self.task == HARD:
            return Generated(generator.generate_hard)
        if self.task in FILE_TASKS:
            maps = parse_maps(Path(self.settings.data or ""), check_whole=False)  # `resolve` has checked the file.
            return Listed(generator.on_own_maps(playable_levels(maps), levels))
        return (generator.on_new_layouts if self._holds_out_layouts else generator.on_fixed_map)(
            KINDS[self.task], levels
        )

    @classmethod
    def read_starts(cls, path: Path) -> Iterator[tuple[Start, str]]:
        """Yield one start for each map, since its other starts depend on the range of levels."""
        for number, own in enumerate(read_maps(path)):
            floor = Floor(own.layout)
            origin = next(cell for cell in floor.cells() if floor.within(cell, range(1, 2)))
            start = StartGoalPairs(floor, range(1, 2), [origin])[0]
            if own.start and own.goal:
                start["start"], start["goal"] = own.start, own.goal
            yield start, str(number)

    def new_game(self, start: Start, noise_seed: int) -> MazeGame:
        return MazeGame(start, noise_seed, self.settings)

    def identity(self, start: Start) -> bytes:
        return "\n".join([*start["layout"], str([*start["start"], *start["goal"]])]).encode()

    def family(self, start: Start) -> bytes:
        return generator.canonical(start["layout"]) if self._holds_out_layouts else self.identity(start)

    def difficulty(self, start: Start) -> str:
        low = (path_length(start) - 1) // _DIFFICULTY_BAND * _DIFFICULTY_BAND + 1
        return f"level {low}-{low + _DIFFICULTY_BAND - 1}"

    def steps_allowed(self, start: Start) -> int:
        return generator.hard_steps_allowed(start) if self.task == HARD else self.max_steps

    def solve(self, start: Start) -> list[int] | None:
        """Return a shortest path, or None under noise, where no list of actions is sure to reach the goal."""
        return None if self.settings.is_noisy else shortest_path(start)

    def optimal_steps(self, start: Start) -> int:
        return path_length(start)

    def batched(self) -> BatchedRules:
        from .batched import BatchedMaze

        return BatchedMaze(self.settings, is_one_map=self.task in generator.MAPS)

    def labels(self, start: Start, seed: int) -> Labels:
        """Label every cell where layouts are held out. Otherwise label only the start, as others may be held out."""
        if self.settings.is_noisy or self.settings.view != "FULL":
            raise InputError("a maze has exact labels only in full view and without noise. Use agent.algorithm=ppo.")
        to_goal = rules.distances_from(start["layout"], start["goal"])
        padded = np.pad(to_goal, 1, constant_values=-1)
        rows, columns = to_goal.shape
        ahead = [padded[1 + down :, 1 + right :][:rows, :columns] for down, right in MOVES.values()]
        is_labelled = to_goal > 0
        if not self._holds_out_layouts:
            is_labelled = np.zeros_like(is_labelled)
            is_labelled[tuple(start["start"])] = True
        optimal = (np.stack(ahead, axis=-1) == to_goal[..., None] - 1) & is_labelled[..., None]
        frame = MazeGame(start, 0, self.settings).observe_arrays()[0]
        return Labels(frame[None], (to_goal * is_labelled)[None], optimal[None])

    def action_space(self) -> Discrete:
        return Discrete(len(MOVES))

    def observation_space(self) -> Box:
        return Box([0], [max(map(max, CODES.values()))])

    def describe_interface(self) -> str:
        return _interface_text(self.settings)

    def describe_rules(self) -> str:
        episodes = f"The shortest path has {self.settings.start_level} to {self.settings.max_level} moves"
        if self.task in FILE_TASKS:
            episodes += ", unless the maze's author chose both the start and the goal"
        unseen = "layouts" if self._holds_out_layouts else "pairs of a start and a goal"
        episodes += f". Episodes are held out by their {unseen}."
        return _rules_text(self.settings, f"{generator.HARD_RULES} {episodes}" if self.task == HARD else episodes)

    def draw(self, frame: Json) -> Image:
        characters = dict(zip(CODES.values(), CHARACTERS, strict=True))
        return rules.draw(["".join(characters[tuple(cell)] for cell in row) for row in frame])

    def example_controller(self) -> Files:
        return {"solution.py": (files(__package__) / "example.py").read_text()}


def _default(name: str) -> object:
    return MazeSettings.model_fields[name].default


def _for_task(settings: MazeSettings, task: str) -> MazeSettings:
    is_published = settings.published_levels and task in _PUBLISHED_AT_LONG_LEVELS
    return settings.model_copy(update=_LONG_LEVELS) if is_published else settings


def _for_hard_task(settings: MazeSettings) -> MazeSettings:
    if len(settings.tasks) > 1:
        raise InputError(f"the task {HARD!r} has a view and levels of its own. Run it by itself.")
    if settings.is_noisy:
        raise InputError(f"noise would make some levels of the task {HARD!r} unsolvable. Turn the noise off.")
    for name, value in generator.HARD_SETTINGS.items():
        if getattr(settings, name) not in (value, _default(name)):
            raise InputError(f"the task {HARD!r} sets problem.{name} to {value}. Remove yours, or choose another task.")
    return settings.model_copy(update=generator.HARD_SETTINGS)


def _check_own_maps(settings: MazeSettings) -> None:
    parsed = list(parse_maps(Path(settings.data or ""), check_whole=True))
    maps = [own for own in parsed if isinstance(own, Map)]
    if not maps:
        unknown = f"{settings.data} has no level that maze reads: {Maze.level_forms}."
        raise InputError(str(parsed[0]) if parsed else unknown)
    for own in maps:
        floor, name = Floor(own.layout), f"{settings.data}:{own.line}: the map that begins here"
        if settings.view == "FULL" and (cells := len(own.layout) * len(own.layout[0])) > _LARGEST_FULL_VIEW:
            raise InputError(
                f"{name} has {cells:,} cells, and a frame may have {_LARGEST_FULL_VIEW:,}. Set problem.view=LOCAL_VIEW."
            )
        if own.start and own.goal:
            level = path_length({"layout": own.layout, "start": own.start, "goal": own.goal})
            if level > settings.max_steps:
                raise InputError(f"{name} takes {level} steps from S to G. Raise problem.max_steps to that or more.")
        elif not any(floor.within(cell, settings.levels) for cell in generator.origins_of(own, floor)):
            raise _too_short(name, settings)


def _too_short(what: str, settings: MazeSettings) -> InputError:
    return InputError(f"{what} has no shortest path as long as {settings.start_level}. Lower problem.start_level.")


def _interface_text(settings: MazeSettings) -> str:
    side = 2 * settings.view_radius + 1
    size = "" if settings.view == "FULL" else f" of {side} by {side} cells"
    return (
        f"`obs.frame` is a grid{size}, as a list of rows. Each cell, `frame[row][column]`, is a list of three "
        f'integers. `obs.info["view"]` is "{settings.view}". An action is an integer from 0 to {len(MOVES) - 1}.'
    )


def _rules_text(settings: MazeSettings, episodes: str) -> str:
    cells = ", ".join(f"{list(code)} {name}" for name, code in CODES.items())
    characters = ", ".join(f"`{character}` {name}" for character, name in zip(CHARACTERS, CODES, strict=True))
    actions = ", ".join(f"{action} {name}" for action, name in enumerate(MOVES))
    view = "the whole maze"
    if settings.view == "LOCAL_VIEW":
        view = "a window with the agent at its centre. It does not turn, and walls hide nothing"
    points = [
        f"Cells: {cells}. The agent covers what it stands on. Row 0 is the top. In text: {characters}.",
        f"The frame is {view}. All that lies beyond the maze's edge is wall.",
        f"Actions: {actions}. A move into a wall is allowed. It changes nothing and costs a step.",
        *_noise(settings),
        f"Reward: {_reward(settings)}.",
        episodes,
    ]
    return "This is a maze. It is solved when the agent reaches the goal.\n\n" + "\n".join(f"- {p}" for p in points)


def _noise(settings: MazeSettings) -> list[str]:
    kinds = []
    if settings.sticky_prob:
        kinds.append(
            f"with probability {settings.sticky_prob:.3g}, the action that you asked for on the step before is played "
            "(never on the first step)"
        )
    if settings.random_prob:
        kinds.append(f"with probability {settings.random_prob:.3g}, one of the {len(MOVES)} actions is drawn at random")
    if settings.slippery:
        kinds.append(
            f"the move goes as asked with probability {settings.slippery_prob:.3g}, "
            "and else at a right angle, to either side alike"
        )
    return [f"Actions are noisy: {'; otherwise, '.join(kinds)}."] if kinds else []


def _reward(settings: MazeSettings) -> str:
    move, blocked, delay = costs(settings, cells=1)
    if delay:
        return f"{GOAL_REWARD:g} - {delay:.4g} * steps at the goal, and 0 before"
    unit = " / (height * width of the maze)" if costs(settings, cells=2).move != move else ""
    return (
        f"{GOAL_REWARD:+g} at the goal, {-blocked:.4g}{unit} for a blocked move, and {0 - move:.4g}{unit} for any other"
    )
