"""Untrusted JSON, read so that it can be written again: no NaN, no lone surrogate, no bottomless nesting."""

import json
import math
import re
from typing import Any

import msgspec

from harness.errors import NewerFormat, Unreadable

_DEEPEST = 150
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode(content: bytes) -> dict[str, Any]:
    """A JSON object, or `ValueError`."""
    try:
        try:
            document = msgspec.json.decode(content)
        except ValueError:
            document = _mended(json.loads(content.decode("utf-8-sig", "replace")))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    if content.count(b"[") + content.count(b"{") > _DEEPEST and _is_too_deep(document):
        raise ValueError("it is nested too deeply")
    return document


def decode_versioned(content: bytes, name: str, newest_format: int) -> dict[str, Any]:
    try:
        document = decode(content)
    except ValueError as error:
        raise Unreadable(f"{name} is not JSON ({error})") from None
    if type(document.get("format")) is not int:
        raise Unreadable(f"{name} has no format version")
    if document["format"] > newest_format:
        raise NewerFormat(name, document["format"], newest_format)
    return document


def whole(text: str) -> str:
    """Text that can be encoded. A file's name may hold bytes that are not UTF-8."""
    return _SURROGATE.sub("\ufffd", text)


def number(value: Any) -> float | None:
    """The value, if it is a number whose square can still be summed."""
    return value if type(value) in (int, float) and abs(value) < 1e100 else None


def numbers(value: Any) -> dict[str, float]:
    return {name: item for name, item in mapping(value).items() if number(item) is not None}


def text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _mended(value: Any) -> Any:
    if isinstance(value, dict):
        return {whole(name): _mended(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_mended(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return whole(value) if isinstance(value, str) else value


def _is_too_deep(document: dict[str, Any]) -> bool:
    level: list[Any] = [document]
    for _ in range(_DEEPEST):
        items = (item for outer in level for item in (outer.values() if type(outer) is dict else outer))
        if not (level := [item for item in items if type(item) in (dict, list)]):
            return False
    return True
