"""The options that a controller takes at scoring time. A run checks them with this before it trains."""

from collections.abc import Iterable, Mapping
from typing import Any

HALTING_OPTIONS = ("cap", "threshold", "value_threshold", "latent_threshold")


def checked(options: Mapping[str, Any], switches: Iterable[str]) -> dict[str, Any]:
    """The options, if each is one of halting or one of the switches, and has a value that suits it."""
    known = [*HALTING_OPTIONS, *switches]
    for name, value in options.items():
        if name not in known:
            raise ValueError(f"controller.options.{name} is not an option. The options are {', '.join(known)}.")
        is_number = type(value) in (int, float) and value >= 0
        if name == "cap":
            fits, needed = type(value) is int and value >= 1, "a whole number from 1 up"
        elif name == "threshold":
            fits, needed = is_number, "a number from 0 up"
        elif name in HALTING_OPTIONS:
            fits, needed = is_number or value is None, "a number from 0 up, or null"
        else:
            fits, needed = type(value) is bool, "true or false"
        if not fits:
            raise ValueError(f"controller.options.{name} is {value!r}, and must be {needed}.")
    return dict(options)
