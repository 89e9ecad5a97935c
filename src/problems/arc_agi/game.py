"""One episode of a game: checks the actions, which the engine does not, and keeps the score."""

import reprlib

import numpy as np
from PIL import Image

from harness import Game, InvalidAction, Json
from problems.arc_agi import picture
from problems.arc_agi.engine import Answer, Program, perform
from problems.arc_agi.helper import ACTION6, ACTION7, RESET, complex_action
from problems.arc_agi.rhae import Scorecard

SIDE = 64
WIN_REWARD = 1.0
PLAYING, WIN, GAME_OVER = "NOT_FINISHED", "WIN", "GAME_OVER"
CLICK_FORM = f'{{"action": {ACTION6}, "data": {{"x": column, "y": row}}}}'


def _parse(action: Json) -> tuple[int, dict[str, int]]:
    wrapped = type(action) is dict and action.keys() <= {"action", "data"}
    number, data = (action.get("action"), action.get("data")) if wrapped else (action, None)
    if type(number) is int and RESET <= number <= ACTION7:
        if number != ACTION6 and data in (None, {}):
            return number, {}
        is_click = number == ACTION6 and type(data) is dict and data.keys() == {"x", "y"}
        if is_click and data and all(type(value) is int and 0 <= value < SIDE for value in data.values()):
            return number, dict(data)
    raise InvalidAction(
        f"{reprlib.repr(action)} is not an action. Give an integer from {RESET} to {ACTION7} other than {ACTION6}, "
        f"or a click, {CLICK_FORM}, with integers from 0 to {SIDE - 1}."
    )


class ArcGame(Game):
    def __init__(self, program: Program, max_frames: int) -> None:
        self._path, self._max_frames = program.file.path, max_frames
        self._game, first = program.start()
        self._answer = self._trimmed(first)
        self._scorecard = Scorecard(program.file.baselines, first.win_levels)
        self._milestones: list[str] = []
        self._resets = self._game_overs = 0

    def _trimmed(self, answer: Answer) -> Answer:
        return answer._replace(grids=answer.grids[-self._max_frames :])

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        answer = self._answer
        offered = answer.available_actions if answer.state == PLAYING else []
        playable = [complex_action(SIDE // 2, SIDE // 2) if number == ACTION6 else number for number in offered]
        info = {
            "state": answer.state,
            "levels_completed": answer.levels_completed,
            "win_levels": answer.win_levels,
            "available_actions": list(answer.available_actions),
            "milestones": list(self._milestones),
        }
        return [grid.tolist() for grid in answer.grids], playable or [RESET], info

    def step(self, action: Json) -> tuple[float, bool, bool]:
        number, data = _parse(action)
        before = self._answer
        if number != RESET and number not in before.available_actions:
            raise InvalidAction(f"This game has no action {number}. It has {before.available_actions}, and {RESET}.")
        self._scorecard.spend()
        self._milestones = []
        if before.state == WIN or (before.state == GAME_OVER and number != RESET):
            # The engine would ignore the action, and answer with no frame and no completed levels.
            self._answer = before._replace(grids=before.grids[-1:])
            return 0.0, before.state == WIN, before.state == WIN
        try:
            self._answer = after = self._trimmed(perform(self._game, number, data))
        except Exception as error:  # The game's fault, which must not be scored as the controller's.
            raise RuntimeError(f"{self._path} failed on the action {action}: {error!r}") from error
        self._scorecard.count(after.levels_completed, after.full_reset)
        self._resets += number == RESET
        self._game_overs += after.state == GAME_OVER
        for level in range(before.levels_completed, after.levels_completed):
            self._milestones.append(f"level completed ({level + 1}/{after.win_levels})")
        if after.state in (WIN, GAME_OVER):
            self._milestones.append("game won" if after.state == WIN else "game over")
        won = after.state == WIN
        return WIN_REWARD * won, won, won

    def metrics(self) -> dict[str, float]:
        return self._scorecard.metrics() | {"resets": float(self._resets), "game_overs": float(self._game_overs)}

    def _colours(self) -> list[list[int]]:
        rows: list[list[int]] = np.clip(self._answer.grids[-1], 0, len(picture.PALETTE) - 1).tolist()
        return rows

    def text(self) -> str:
        answer = self._answer
        rows = ["".join(f"{colour:x}" for colour in row) for row in self._colours()]
        return "\n".join([f"{answer.state}, {answer.levels_completed} of {answer.win_levels} levels completed", *rows])

    def picture(self) -> Image.Image:
        return picture.draw(self._colours())
