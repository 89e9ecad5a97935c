"""Plays a Gymnasium environment: converts its values to plain data, seeds it, and words its errors in one line."""

import ctypes.util
import hashlib
import json
import math
import os
import re
import reprlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy
from functools import cached_property, lru_cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import gymnasium
import msgspec
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

from harness import Box, Discrete, Game, InputError, InvalidAction, Json, SeededRandomness

_MOST_LISTED, _EXAMPLES = 1024, 8
_FITS_EVERY_FLOAT = 65504.0
_DOCUMENTED_ACTION = re.compile(r"^ *[-|] (\d+) *[:|] ([^|\n]+)", re.MULTILINE)


def to_plain(value: Any, *, arrays: bool = False) -> Json:
    """Convert an observation or an action to plain data. JAX's and PyTorch's arrays are read through NumPy.

    With `arrays`, arrays of numbers are copied instead of being turned into lists.
    """
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if (kind := array.dtype.kind) == "O":
            return to_plain(array.tolist())
        if kind == "f" and 0 in np.isfinite(array).tobytes():  # A third of the time that `all` takes.
            array = np.nan_to_num(array)
        return array.copy() if arrays and array.ndim and kind in "biuf" else array.tolist()
    if isinstance(value, Mapping):
        return {str(name): to_plain(item, arrays=arrays) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item, arrays=arrays) for item in value]
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no such numbers.
        return 0.0 if math.isnan(value) else math.copysign(sys.float_info.max, value)
    return value


def to_action(space: Any, action: Json) -> Any:
    """Convert plain data to a value of the space. Floats are clipped, and anything else outside it is invalid."""
    # The usual actions skip NumPy's checks, which take half as long as a step of MuJoCo.
    if type(space) is spaces.Discrete and type(action) is int and 0 <= action - int(space.start) < space.n:
        return action
    if type(space) is spaces.Box and type(action) is list and space.shape == (len(action),) and space.dtype.kind == "f":
        clipped = [
            (number if number < high else high) if number > low else low
            for number, low, high in zip(action, space.low.tolist(), space.high.tolist())  # noqa: B905
            if type(number) is float and -_FITS_EVERY_FLOAT < number < _FITS_EVERY_FLOAT
        ]
        if len(clipped) == len(action):
            return np.array(clipped, space.dtype)
    try:
        value = _convert(space, action)
        if space.contains(value):
            return value
    except (TypeError, ValueError, OverflowError, LookupError, AssertionError):
        pass
    raise InvalidAction(f"{reprlib.repr(action)} is not an action. Give plain data that fits {space}.")


def _convert(space: Any, action: Json) -> Any:
    if isinstance(space, spaces.Dict):
        if not isinstance(action, dict) or action.keys() != space.keys():
            raise TypeError
        return {name: _convert(part, action[name]) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_convert(part, item) for part, item in zip(space, action, strict=True))
    if isinstance(space, spaces.OneOf):
        index, value = action
        index = _convert(spaces.Discrete(len(space.spaces)), index)
        return np.int64(index), _convert(space.spaces[index], value)
    if isinstance(space, spaces.Sequence):
        if space.stack:
            return _convert_stack(space.feature_space, action)
        if not isinstance(action, list):
            raise TypeError
        return tuple(_convert(space.feature_space, item) for item in action)
    if isinstance(space, spaces.Graph):
        nodes, edges, links = action
        if edges is not None:
            edges = _convert_stack(space.edge_space, edges)
            links = _convert_stack(spaces.MultiDiscrete([len(nodes)] * 2, np.int32), links)
        return spaces.GraphInstance(_convert_stack(space.node_space, nodes), edges, links)
    if space.shape is None:  # Text, or a space of the environment's own.
        return action
    return _convert_array(space, action)


def _convert_stack(space: Any, items: Json) -> Any:
    """Convert any number of values of a space, which are stacked along a first axis."""
    if isinstance(space, spaces.Dict):
        if not isinstance(items, dict) or items.keys() != space.keys():
            raise TypeError
        return {name: _convert_stack(part, items[name]) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_convert_stack(part, item) for part, item in zip(space, items, strict=True))
    if not isinstance(items, list):
        raise TypeError
    values = [_convert(space, item) for item in items]
    return tuple(values) if space.shape is None else np.array(values, space.dtype).reshape(len(values), *space.shape)


def _convert_array(space: Any, action: Json) -> Any:
    array, kind = np.array(action), "i" if space.dtype is None else space.dtype.kind
    allowed = ("i", "b") if isinstance(space, spaces.MultiBinary) else ("i", kind)
    if array.dtype.kind not in allowed or array.shape != space.shape or not np.isfinite(array).all():
        raise TypeError
    if kind == "f":
        largest = np.finfo(space.dtype).max
        return np.clip(array, space.low, space.high).clip(-largest, largest).astype(space.dtype)
    if (array.astype(space.dtype) != array).any():
        raise OverflowError
    return int(array) if isinstance(space, spaces.Discrete) else array.astype(space.dtype)


def available_actions(space: Any) -> list[Json]:
    """List all actions where there are few, and else a few examples, for which the space is seeded."""
    if isinstance(space, spaces.Discrete) and space.n <= _MOST_LISTED:
        return list(range(space.start, space.start + space.n))
    space.seed(0)
    return [to_plain(space.sample()) for _ in range(_EXAMPLES)]


def describe_space(space: Any) -> Discrete | Box | None:
    """Return a space in the form that `playfield serve` sends, or None if it has no such form."""
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n), int(space.start))
    if isinstance(space, spaces.Box):
        return Box(space.low.tolist(), space.high.tolist())
    if isinstance(space, spaces.MultiBinary):
        return Box([0], [1])
    if isinstance(space, spaces.MultiDiscrete):
        return Box(space.start.tolist(), (space.start + space.nvec - 1).tolist())
    if isinstance(space, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in space):
        return Box([int(part.start) for part in space], [int(part.start + part.n - 1) for part in space])
    return None


os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


SUCCESS_KEYS = ("is_success", "success")
_LONGEST_REASON = 300
_MEND = "Mend the environment, or check problem.kwargs"


class Transition(NamedTuple):
    """The result of a step, without its observation."""

    reward: float
    terminated: bool
    truncated: bool
    success: bool | None
    """This is what `info` says about success, or None if it says nothing."""


class Environment:
    """One instance of an environment, whose random numbers all follow the seeds that it is given."""

    def __init__(self, env_id: str, kwargs: Mapping[str, Any], seed: int | None, template: Any = None) -> None:
        """Make an instance. `template` is an earlier one with the same id and arguments.

        With no seed, the environment draws from the process's own global generators, as under rules version 1.
        """
        self.id = env_id
        self._randomness = None if seed is None else SeededRandomness(seed)
        # Looking an id up again would repeat Gymnasium's warning that it is out of date.
        spec = env_id if template is None else gymnasium.registry.get(template.spec.id, env_id)
        with self._calling(f"Gymnasium can't make {env_id}", "Check problem.id and problem.kwargs"):
            self.env = gymnasium.make(spec, **{"disable_env_checker": True, **deepcopy(dict(kwargs))})
        if template is not None and _is_jax(self.env):  # Its functions are pure, and take a second to compile.
            self.env.unwrapped.func_env = template.unwrapped.func_env
        if (mujoco := sys.modules.get("mujoco")) and not mujoco.get_mju_user_warning():
            mujoco.set_mju_user_warning(_warn_once)
        self.obs: Any = None

    @contextmanager
    def _calling(self, failure: str, fix: str = _MEND) -> Iterator[None]:
        """Run the environment's code with its own random state, and turn what it raises into an `InputError`."""
        try:
            with self._randomness or nullcontext():
                yield
        except MemoryError:  # It is the machine's fault.
            raise
        except Exception as error:  # An environment may raise anything.
            raise InputError(f"{failure}: {_reason(error)}. {fix}.") from error

    def reset(self, seed: int) -> None:
        if self._randomness:
            self._randomness.seed(seed)
        with self._calling(f"{self.id} can't be reset with the seed {seed}"):
            self.obs, _ = self.env.reset(seed=seed)

    def reseed(self, seed: int) -> None:
        """Make the rest of the episode follow another seed than its start did."""
        if self._randomness:
            self._randomness.seed(seed)
        unwrapped = self.env.unwrapped
        if isinstance(generator := getattr(unwrapped, "_np_random", None), np.random.Generator):
            # In place, because parts of an environment may keep a reference to its generator.
            generator.bit_generator.state = type(generator.bit_generator)(seed).state
        if _is_jax(self.env):
            import jax

            unwrapped.rng = jax.random.PRNGKey(seed % 2**31)

    def step(self, action: Any) -> Transition:
        try:  # Going through `_calling` would add a fifth to a step of MuJoCo.
            with self._randomness or nullcontext():
                self.obs, reward, terminated, truncated, info = self.env.step(action)
            if not isinstance(reward, float):
                if np.size(reward) != 1:
                    raise ValueError(f"its reward has the shape {np.shape(reward)}, and must be one number")
                reward = np.asarray(reward).item()
            if not math.isfinite(reward := float(reward)):
                raise ValueError(f"it gave the reward {reward}, which is not finite")
            for key in SUCCESS_KEYS if info else ():
                if key in info:
                    return Transition(reward, bool(terminated), bool(truncated), bool(np.all(info[key])))
            return Transition(reward, bool(terminated), bool(truncated), None)
        except (MemoryError, OSError):  # They are the machine's fault.
            raise
        except Exception as error:
            raise InputError(f"{self.id} can't be played: {_reason(error)}. {_MEND}.") from error

    def obs_hash(self) -> str:
        """Hash the observation. Seeds whose first observations have one hash are one start."""
        if type(self.obs) is np.ndarray and self.obs.dtype.kind in "iu":  # The same text, in a third of the time.
            return hashlib.sha256(msgspec.json.encode(self.obs.tolist()).replace(b",", b", ")).hexdigest()[:32]
        try:
            text = json.dumps(to_plain(self.obs), sort_keys=True)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.id} can't be played: its observation is not plain data ({error}). "
                "Have it give numbers, text and arrays, or tuples and dicts of them."
            ) from error
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def available_actions(self) -> list[Json]:
        with self._calling(f"{self.id} can't be played"):
            # Listing examples seeds the space, which the environment itself may sample from.
            space = self.env.action_space
            return available_actions(deepcopy(space) if self._randomness else space)

    def render(self) -> Any:
        with self._calling(f"{self.id} can't be drawn", "Check that its render() works on this machine"):
            return np.asarray(self.env.render())

    def close(self) -> None:
        with self._calling(f"{self.id} can't be closed"):
            self.env.close()


def unrepeatable(env_id: str, how: str) -> InputError:
    """Return the error for an environment whose episodes would not replay."""
    return InputError(
        f"{env_id} does not {how}, so its episodes would not replay. "
        "Have its reset call super().reset(seed=seed) and set all of its state, and draw only from self.np_random."
    )


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    """MuJoCo would print a model's warnings for each episode, and add them to a log in the working folder."""
    print(f"MuJoCo: {message}", file=sys.stderr)


def _is_jax(env: Any) -> bool:
    """Return whether it is a `FunctionalJaxEnv`. The class is matched by name, since importing it would import JAX."""
    return any(cls.__name__ == "FunctionalJaxEnv" for cls in type(env.unwrapped).__mro__)


def _reason(error: Exception) -> str:
    """Describe an error in one line. Unless it is Gymnasium's own, say where it was raised, as many have no message."""
    message = " ".join(str(error).split())[:_LONGEST_REASON].removesuffix(".")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if message and (isinstance(error, gymnasium.error.Error | ImportError) or frame.filename == __file__):
        return message
    place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    return f"{message or f'`{(frame.line or frame.name)[:_LONGEST_REASON]}` failed'} ({place})"


_LONGEST_TEXT = 2000

SuccessRule = Callable[[float, Transition, bool | None], bool]
"""This decides whether an episode is solved, from its return, its last step, and the latest success in `info`."""


class GymnasiumGame(Game):
    """One episode of a Gymnasium environment."""

    def __init__(self, make_env: Callable[..., Environment], start: Json, is_solved: SuccessRule) -> None:
        """`make_env` makes an instance that stands at the start, and passes its keywords on to `gymnasium.make`."""
        self._make_env, self._is_solved = make_env, is_solved
        self._env = make_env()
        if self._env.obs_hash() != start["look"]:
            raise unrepeatable(self._env.id, f"begin in the same way each time that it gets the seed {start['seed']}")
        self._available = self._env.available_actions()
        self._episode_return = 0.0
        self._success: bool | None = None
        self._actions: list[Json] = []
        self._render_env: Environment | None = None
        self._steps_rendered = 0
        self._can_render = "rgb_array" in self._env.env.metadata.get("render_modes", ())

    def observe(self) -> tuple[Json, Json, dict[str, Json]]:
        # An environment's own `info` may hold hidden state, so none of it is passed on.
        return to_plain(self._env.obs), self._available, {}

    def observe_arrays(self) -> tuple[Any, Json, dict[str, Json]]:
        return to_plain(self._env.obs, arrays=True), self._available, {}

    def step(self, action: Json) -> tuple[float, bool, bool]:
        step = self._env.step(to_action(self._env.env.action_space, action))
        self._actions.append(action)
        self._episode_return += step.reward
        if not math.isfinite(self._episode_return):
            raise InputError(f"{self._env.id} gave rewards whose sum is not finite. Scale them down.")
        if step.success is not None:
            self._success = step.success
        done = step.terminated or step.truncated
        return step.reward, done, done and self._is_solved(self._episode_return, step, self._success)

    @cached_property
    def _sampled_space(self) -> Any:
        """Copy the action space, since sampling seeds it, and the environment may sample from its own."""
        return deepcopy(self._env.env.action_space)

    def sample_action(self, rng: Random) -> Json:
        self._sampled_space.seed(int(rng.random() * 2**31))
        return to_plain(self._sampled_space.sample())

    def action_name(self, action: Json) -> str | None:
        return self._action_names.get(action) if type(action) is int else None

    @cached_property
    def _action_names(self) -> dict[int, str]:
        """Read the names of discrete actions from Atari's method for them, or else from the class's docstring.

        Gymnasium's own classes list them under the heading "Action Space", as "- 0: Stick" or in a table.
        """
        env = self._env.env
        space, inner = env.action_space, env.unwrapped
        if not isinstance(space, spaces.Discrete) or space != inner.action_space:
            return {}
        if hasattr(inner, "get_action_meanings"):
            return dict(enumerate(map(str, inner.get_action_meanings())))
        section = (type(inner).__doc__ or "").partition("## Action Space")[2].partition("##")[0]
        names = {int(number): name.strip() for number, name in _DOCUMENTED_ACTION.findall(section)}
        return names if list(names) == list(range(space.start, space.start + space.n)) else {}

    def text(self) -> str:
        return json.dumps(to_plain(self._env.obs))[:_LONGEST_TEXT]

    def picture(self) -> Image.Image:
        if self._can_render:
            return Image.fromarray(self._render()).convert("RGB")
        picture = Image.new("RGB", (480, 240), "white")
        lines = [self.text()[at : at + 70] for at in range(0, 1000, 70)]
        ImageDraw.Draw(picture).multiline_text((10, 10), "\n".join(lines), "black")
        return picture

    def _render(self) -> Any:
        """Render a second instance, since rendering is slow to set up and may use the environment's generator."""
        if self._render_env is None:
            _choose_headless_opengl()
            self._render_env = self._make_env(render_mode="rgb_array")
        for action in self._actions[self._steps_rendered :]:
            self._render_env.step(to_action(self._render_env.env.action_space, action))
        self._steps_rendered = len(self._actions)
        return self._render_env.render()

    def close(self) -> None:
        for env in filter(None, (self._env, self._render_env)):
            with suppress(InputError):  # The episode has been played, and its result stands.
                env.close()


def _choose_headless_opengl() -> None:
    """Have MuJoCo render with EGL or OSMesa where there is no display, which its default needs."""
    if "mujoco" not in sys.modules or os.environ.get("MUJOCO_GL") or os.environ.get("DISPLAY"):
        return
    backend = next((name for name in ("EGL", "OSMesa") if ctypes.util.find_library(name)), None)
    if backend is None:
        raise InputError("MuJoCo can't draw without a display. Install libegl1 and libgl1-mesa-dri, or libosmesa6.")
    os.environ["MUJOCO_GL"] = backend.lower()
