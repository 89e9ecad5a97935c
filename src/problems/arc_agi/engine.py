"""Runs a game file on `arcengine`.

The `arc_agi` package is never imported. It loads `.env` files into the environment, lets OPERATION_MODE overrule an
explicit OFFLINE, and turns every error into None. `arcengine`, which holds all the rules, has no network code.
"""

import inspect
import os
import sys
from functools import partial
from typing import Any, NamedTuple

from harness import InputError
from problems.arc_agi.catalogue import METADATA, GameFile
from problems.arc_agi.helper import RESET

_SEED = 0  # The toolkit's default.


class Answer(NamedTuple):
    """What the engine says after an action."""

    grids: list[Any]
    """NumPy arrays, one for each frame of the action's animation."""
    state: str
    levels_completed: int
    win_levels: int
    available_actions: list[int]
    full_reset: bool


class Program:
    """A compiled game file."""

    def __init__(self, file: GameFile) -> None:
        self.file = file
        try:
            self._code = compile(file.source, file.path, "exec", dont_inherit=True)
        except SyntaxError as error:
            raise InputError(f"{file.path}, line {error.lineno}: {error.msg}. Mend it, or fetch it again.") from error

    def start(self) -> tuple[Any, Answer]:
        """A new game, and its first answer."""
        file = self.file
        try:
            game = self._instantiate()
            answer = perform(game, RESET, {})
        except Exception as error:
            raise InputError(f"{file.path} does not start: {error!r}. Mend it, or fetch it again.") from error
        if file.baselines and len(file.baselines) != answer.win_levels:
            raise InputError(
                f"{file.path.with_name(METADATA)} has {len(file.baselines)} baseline_actions for {answer.win_levels} "
                "levels. Give one for each level, or none to play without RHAE."
            )
        return game, answer

    def _instantiate(self) -> Any:
        from arcengine import ARCBaseGame

        # The file runs anew for each game, so that games share no globals. Standard output belongs to --json.
        module: dict[str, Any] = {"__name__": "arc_agi_game", "print": partial(print, file=sys.stderr)}
        exec(self._code, module)
        name = self.file.metadata.game_class
        game_class: Any = module.get(name)
        if ARCBaseGame not in getattr(game_class, "__mro__", ()):
            raise TypeError(f"{name} is not a subclass of ARCBaseGame")
        return game_class(seed=_SEED) if "seed" in inspect.signature(game_class).parameters else game_class()


def perform(game: Any, action: int, data: dict[str, int]) -> Answer:
    from arcengine import ActionInput, GameAction

    if action == RESET:  # The engine reads this at each reset, and a replay must not depend on the user's shell.
        os.environ.pop("ONLY_RESET_LEVELS", None)
    raw = game.perform_action(ActionInput(id=GameAction.from_id(action), data=data), raw=True)
    available = [int(getattr(one, "value", one)) for one in raw.available_actions]
    return Answer(raw.frame, raw.state.value, int(raw.levels_completed), int(raw.win_levels), available, raw.full_reset)
