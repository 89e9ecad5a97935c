"""Turns the blocks of `harness.panels` into what a template or the page's script can use."""

import base64
import io
from collections.abc import Iterable
from numbers import Real
from typing import Any

from PIL.Image import Image

from harness import Plot
from viewer.formats import is_number


def kind(block: object) -> str:
    return type(block).__name__


def figure(plot: Plot) -> dict[str, Any]:
    series = [
        {
            "name": str(one.name),
            "style": str(one.style),
            "x": [x if isinstance(x, str) else _plain(x) for x in one.x],
            "y": _numbers(one.y),
            "low": _numbers(one.low),
            "high": _numbers(one.high),
        }
        for one in plot.series
    ]
    labels = {name: str(getattr(plot, name)) for name in ("title", "x_label", "y_label")}
    flags = {name: bool(getattr(plot, name)) for name in ("log_y", "percent", "follows_player")}
    return {"series": series, **labels, **flags}


def is_broad(plot: Plot) -> bool:
    """Whether the names along its axis need the page's whole width."""
    names = {x for one in plot.series for x in one.x if isinstance(x, str)}
    return len(names) * max(map(len, names), default=0) > 80


def data_url(picture: Image) -> str:
    content = io.BytesIO()
    picture.convert("RGBA" if picture.has_transparency_data else "RGB").save(content, "PNG", compress_level=3)
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"


def _numbers(values: Iterable[Any] | None) -> list[float | None] | None:
    return None if values is None else [*map(_plain, values)]


def _plain(value: Any) -> float | None:
    """NumPy's numbers become Python's. What JSON can't hold becomes a gap."""
    if isinstance(value, Real) and not isinstance(value, int):
        value = float(value)
    return value if is_number(value) else None
