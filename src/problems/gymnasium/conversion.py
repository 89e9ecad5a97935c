"""Between a Gymnasium space's values and plain data."""

import math
import reprlib
import sys
from typing import Any

import numpy as np
from gymnasium import spaces

from harness import InvalidAction, Json

_MOST_LISTED, _EXAMPLES = 1024, 8


def to_plain(value: Any) -> Json:
    if isinstance(value, np.ndarray | np.generic):
        return (np.nan_to_num(value) if value.dtype.kind == "f" else value).tolist()
    if isinstance(value, dict):
        return {str(name): to_plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no such numbers.
        return 0.0 if math.isnan(value) else math.copysign(sys.float_info.max, value)
    return value


def to_action(space: Any, action: Json) -> Any:
    """Floats are clipped to their bounds. Anything else outside the space is invalid."""
    try:
        value = _convert(space, action)
        if space.contains(value):
            return value
    except (TypeError, ValueError, OverflowError, LookupError):
        pass
    raise InvalidAction(f"{reprlib.repr(action)} is not an action. Give plain data that fits {space}.")


def _convert(space: Any, action: Json) -> Any:
    if isinstance(space, spaces.Dict):
        if not isinstance(action, dict) or action.keys() != space.keys():
            raise TypeError
        return {name: _convert(part, action[name]) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_convert(part, item) for part, item in zip(space, action, strict=True))
    if isinstance(space, spaces.Text):
        return action
    array, kind = np.array(action), "i" if space.dtype is None else space.dtype.kind
    if array.dtype.kind not in ("i", kind) or array.shape != space.shape or not np.isfinite(array).all():
        raise TypeError
    if kind == "f":
        largest = np.finfo(space.dtype).max
        return np.clip(array, space.low, space.high).clip(-largest, largest).astype(space.dtype)
    if (array.astype(space.dtype) != array).any():
        raise OverflowError
    return int(array) if isinstance(space, spaces.Discrete) else array.astype(space.dtype)


def available_actions(space: Any) -> list[Json]:
    """All of them, where they can be listed, and else a few examples."""
    if isinstance(space, spaces.Discrete) and space.n <= _MOST_LISTED:
        return list(range(space.start, space.start + space.n))
    space.seed(0)
    return [to_plain(space.sample()) for _ in range(_EXAMPLES)]
