"""One episode of a Gymnasium environment."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # It would spoil the output of --json.
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

import gymnasium
from PIL import Image, ImageDraw

from harness import Game, InputError, Json
from problems.gymnasium.conversion import available_actions, to_action, to_plain

_SUCCESS_KEYS = ("is_success", "success")
_LONGEST_TEXT = 2000


@contextmanager
def _blaming_the_settings(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # An environment checks its arguments in any way that it likes, or not at all.
        reason = " ".join(str(error).split())[:300].removesuffix(".") or type(error).__name__
        raise InputError(f"{failure}: {reason}. Check problem.id and problem.kwargs.") from error


def make(env_id: str, kwargs: Mapping[str, Any], **more: Any) -> Any:
    with _blaming_the_settings(f"Gymnasium can't make {env_id}"):
        return gymnasium.make(env_id, **{"disable_env_checker": True, **kwargs, **more})


def try_out(env_id: str, kwargs: Mapping[str, Any]) -> None:
    """Refuse an environment that could give no score now, before an agent has spent anything on it."""
    looks = set()
    for _ in range(2):
        with closing(make(env_id, kwargs)) as env, _blaming_the_settings(f"{env_id} can't be played"):
            looks.add(look_of(env.reset(seed=0)[0]))
            env.step(to_action(env.action_space, available_actions(env.action_space)[0]))
    if len(looks) > 1:
        raise _unrepeatable(env_id, 0)


def _unrepeatable(env_id: str, seed: int) -> InputError:
    return InputError(
        f"{env_id} does not begin in the same way each time that it gets the seed {seed}, so no episode would replay. "
        "Have its reset call super().reset(seed=seed), and draw only from self.np_random."
    )


def look_of(observation: Any) -> str:
    """What tells one start from another: seeds that give the same first observation are one start."""
    return hashlib.sha256(json.dumps(to_plain(observation), sort_keys=True).encode()).hexdigest()[:32]


class GymnasiumGame(Game):
    def __init__(self, env_id: str, kwargs: Mapping[str, Any], start: Json, solved_return: float | None) -> None:
        self._making, self._seed, self._solved_return = (env_id, kwargs), start["seed"], solved_return
        self._env = make(env_id, kwargs)
        self._observation, _ = self._env.reset(seed=self._seed)
        if look_of(self._observation) != start["look"]:
            raise _unrepeatable(env_id, self._seed)
        self._available = available_actions(self._env.action_space)
        self._return = 0.0
        self._played: list[Any] = []
        self._shown: Any = None
        self._steps_shown = 0

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        # An environment's own `info` may hold hidden state, so none of it is passed on.
        return to_plain(self._observation), self._available, {}

    def step(self, action: Json) -> tuple[float, bool, bool]:
        self._played.append(to_action(self._env.action_space, action))
        self._observation, reward, terminated, truncated, info = self._env.step(self._played[-1])
        reward, over = float(reward), bool(terminated or truncated)
        self._return += reward
        if not math.isfinite(self._return):
            raise InputError(f"{self._making[0]} gave the reward {reward}. Make its rewards and their sum finite.")
        return reward, over, over and self._is_solved(bool(terminated), reward, info)

    def _is_solved(self, terminated: bool, reward: float, info: Mapping[str, Any]) -> bool:
        if self._solved_return is not None:
            return self._return >= self._solved_return
        for key in _SUCCESS_KEYS:
            if key in info:
                return bool(info[key])
        if (threshold := self._env.spec.reward_threshold) is not None:
            return bool(self._return >= threshold)
        return terminated and reward > 0

    def text(self) -> str:
        return json.dumps(to_plain(self._observation))[:_LONGEST_TEXT]

    def picture(self) -> Image.Image:
        if "rgb_array" not in self._env.metadata.get("render_modes", ()):
            picture = Image.new("RGB", (480, 240), "white")
            lines = [self.text()[at : at + 70] for at in range(0, 1000, 70)]
            ImageDraw.Draw(picture).multiline_text((10, 10), "\n".join(lines), "black")
            return picture
        # Drawing has a twin of its own: it is slow to set up, and some environments use their generator for it.
        if self._shown is None:
            self._shown = make(*self._making, render_mode="rgb_array")
            self._shown.reset(seed=self._seed)
        for action in self._played[self._steps_shown :]:
            self._shown.step(action)
        self._steps_shown = len(self._played)
        return Image.fromarray(self._shown.render()).convert("RGB")

    def close(self) -> None:
        for env in filter(None, (self._env, self._shown)):
            env.close()
