"""When two observations are equal. The framework and the sandbox use this one file."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import msgspec

FIELDS = ("frame", "reward", "is_done", "available_actions", "info")
DIGEST_SIZE = 12


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not plain data")


encode = msgspec.json.Encoder(enc_hook=_plain, order="sorted").encode


def from_engine(observation: Mapping[str, Any]) -> dict[str, Any]:
    """The five fields. The step limit is the framework's and not the game's, so nothing of it shows."""
    info = {name: value for name, value in observation["info"].items() if name != "steps_left"}
    return rounded({name: observation[name] for name in FIELDS} | {"info": info})


def rounded(observation: dict[str, Any]) -> dict[str, Any]:
    """A reward is equal to nine decimals, so that the order of a sum does not matter."""
    reward = observation.get("reward")
    if isinstance(reward, float) and (reward != (short := round(reward, 9)) or not reward):
        return observation | {"reward": float(short) + 0.0}
    return observation


def digest(encoded: bytes) -> bytes:
    """The same for 1 and 1.0."""
    if b".0" in encoded:
        encoded = encoded.replace(b".0,", b",").replace(b".0]", b"]").replace(b".0}", b"}")
    return blake2b(encoded, digest_size=DIGEST_SIZE).digest()
