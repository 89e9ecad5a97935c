"""Words how what is stored differs from what it should be."""

import math
from collections.abc import Iterator
from typing import Any


def hash_failures(hashes: dict[str, str], seal: dict[str, Any]) -> Iterator[str]:
    for path in sorted({*hashes, *seal["files"]}):
        if path not in hashes:
            yield f"{path} is missing"
        elif path not in seal["files"]:
            yield f"{path} was added after scoring"
        elif hashes[path] != seal["files"][path]:
            yield f"{path} was changed after scoring"


def differences(stated: dict[str, Any], expected: dict[str, Any]) -> Iterator[str]:
    for name, value in expected.items():
        if not _same(stated.get(name), value):
            yield f"the summary gives {name} as {stated.get(name)!r}, and it should be {value!r}"


def _same(stated: Any, expected: Any) -> bool:
    """Equal, but for the last digits of floats, in which machines may differ."""
    if isinstance(expected, float):
        return isinstance(stated, int | float) and math.isclose(stated, expected, rel_tol=1e-12, abs_tol=1e-12)
    if isinstance(expected, dict):
        return (
            isinstance(stated, dict)
            and stated.keys() == expected.keys()
            and all(_same(stated[name], value) for name, value in expected.items())
        )
    if isinstance(expected, list):
        return isinstance(stated, list) and len(stated) == len(expected) and all(map(_same, stated, expected))
    return bool(stated == expected)
