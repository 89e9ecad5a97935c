"""Compiles the solvers' inner loops. Importing this loads numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F, inline: str = "never") -> F:
    try:
        return cast(F, numba.njit(function, cache=True, nogil=True, inline=inline))
    except RuntimeError:  # No folder for the cache can be written, as in a read-only container.
        return cast(F, numba.njit(function, nogil=True, inline=inline))


def inlined(function: F) -> F:
    return compiled(function, "always")
