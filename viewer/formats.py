"""Writes figures for people. Each function takes anything, since a damaged run may hold anything."""

import json
import math
import re
from datetime import UTC, datetime
from typing import Any, TypeGuard

MISSING = "\N{EN DASH}"
_LONGEST_ACTION = 60
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Control characters, and those that reorder a line so that it reads as something else.
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]")


def is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def is_hash(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[0-9a-f]{64}", value))


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def number(value: Any) -> str:
    if not is_number(value):
        return MISSING
    if abs(value) >= 1e15 or (value != int(value) and abs(value) < 1000):
        return f"{value:.4g}"
    return f"{value:,.0f}"


def compact(value: Any) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if is_number(value) and abs(value) >= max(size * 0.9995, 1e4):
            return f"{value / size:.3g}{suffix}"
    return number(value)


def percent(value: Any) -> str:
    """Never rounds to all or to nothing."""
    if not is_number(value):
        return MISSING
    if 0.9995 <= value < 1:
        return ">99.9%"
    return "<0.1%" if 0 < value < 0.0005 else f"{value:.1%}"


def money(value: Any) -> str:
    if not is_number(value):
        return MISSING
    return f"${value:.2g}" if 0.0001 <= value < 0.1 else f"${value:,.2f}"


def duration(seconds: Any) -> str:
    if not is_number(seconds):
        return MISSING
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 and seconds % 1 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60:02} min"


def clock(seconds: Any) -> str:
    if not is_number(seconds) or seconds < 0:
        return ""
    minutes, rest = divmod(math.floor(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def size(count: Any) -> str:
    for unit, suffix in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if is_number(count) and count >= unit:
            return f"{count / unit:.1f} {suffix}"
    return f"{number(count)} B"


def instant(iso: Any) -> datetime | None:
    try:
        return datetime.fromisoformat(iso).astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        return None


def words(name: Any) -> str:
    text = str(name).replace("_", " ")
    return text[:1].upper() + text[1:]


def plural(count: Any, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def score_title(name: str) -> str:
    return words(name.replace("s/", "/").replace("/", " "))


def text(value: Any) -> str:
    """A string as it is, and other data as JSON."""
    return value if isinstance(value, str) else layout(value)


def layout(value: Any, indent: str = "") -> str:
    """JSON with one line for whatever is short or flat, so that a board keeps its shape."""
    flat, deeper = json.dumps(value, ensure_ascii=False, default=str), indent + "  "
    if len(flat) <= 60 or len(indent) > 16:
        return flat
    if isinstance(value, dict):
        lines = [f"{deeper}{layout(name)}: {layout(item, deeper)}" for name, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and isinstance(value[0], str | list | dict):
        return "[\n" + ",\n".join(deeper + layout(item, deeper) for item in value) + f"\n{indent}]"
    return flat


def visible(content: str) -> str:
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], _TERMINAL_CODES.sub("", content))


def briefly(action: Any) -> str:
    """In so few characters that the actions of a plan can be told apart: a dict is its innermost names and values."""
    shown = visible(_spelt_out(action))
    return shown if len(shown) <= _LONGEST_ACTION else f"{shown[: _LONGEST_ACTION - 1]}…"


def _spelt_out(action: Any) -> str:
    if isinstance(action, dict):
        return " ".join(f"{name}=" * (not mapping(part)) + _spelt_out(part) for name, part in action.items()) or "{}"
    if isinstance(action, list) and all(map(is_number, action)):
        return f"[{', '.join(f'{part:.2f}' if isinstance(part, float) else str(part) for part in action)}]"
    return text(action)


def value(cell: Any) -> str:
    """A table's cell."""
    if cell is None or (isinstance(cell, float) and not math.isfinite(cell)):
        return MISSING
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    return number(cell) if is_number(cell) else visible(text(cell))
