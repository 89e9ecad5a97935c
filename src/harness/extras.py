"""Says what to install when a plugin's optional dependencies are missing."""

import sys
from importlib.util import find_spec

from harness.problem import Extra


def missing(extra: Extra | None) -> str | None:
    """The rest of a sentence that begins with the plugin's name, or None if nothing is missing."""
    if extra is None or all(find_spec(module) for module in extra.modules):
        return None
    if sys.version_info < extra.python:
        needed, found = (".".join(map(str, version[:2])) for version in (extra.python, sys.version_info))
        return (
            f"needs Python {needed}, and this is {found}. In the checkout, `make install-{extra.name}` finds one; "
            f"elsewhere, run pip install '.[{extra.name}]' with it."
        )
    return f"needs an extra. In the checkout, run `make install-{extra.name}` or: pip install '.[{extra.name}]'"
