"""Limits the depth of untrusted data, so that any JSON parser can read what is stored."""

from typing import Any

DEEPEST = 32


def is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(DEEPEST + 1):
        items = (item for one in level for item in (one.values() if isinstance(one, dict) else one))
        if not (level := [item for item in items if isinstance(item, dict | list)]):
            return False
    return True
