"""The options that a controller takes at scoring time. A run checks them with this before it trains."""

from collections.abc import Mapping
from typing import Any


def checked(defaults: Mapping[str, Any], given: Mapping[str, Any], view: str | None = None) -> dict[str, Any]:
    """The given options over the defaults, if each is known and has a value that suits it."""
    for name, value in given.items():
        if name not in defaults:
            raise ValueError(f"controller.options.{name} is not an option. The options are {', '.join(defaults)}.")
        if name == "epsilon":
            fits, needed = type(value) in (int, float) and 0 <= value <= 1, "a number from 0 to 1"
        else:
            fits, needed = type(value) is bool, "true or false"
        if not fits:
            raise ValueError(f"controller.options.{name} is {value!r}, and must be {needed}.")
    options = {**defaults, **given}
    if options["stop_at_revisit"] and view == "LOCAL_VIEW":
        raise ValueError("stop_at_revisit must know where the agent is. Turn it off, or set problem.view=FULL.")
    return options
