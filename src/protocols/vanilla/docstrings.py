"""Has the agent say what its code is for. The code is parsed here, and never run."""

import ast
import warnings
from contextlib import suppress

from harness import Refusal


def require_docstring(name: str, source: bytes, purpose: str) -> None:
    # What does not parse is left for the sandbox to explain.
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        if len(source) < 1 << 20 and not ast.get_docstring(ast.parse(source)):
            raise Refusal(f"{name} must begin with a docstring that states {purpose}.")
