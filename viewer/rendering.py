"""Fills the templates, in which everything is escaped unless `markup` made it."""

from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import ChainableUndefined, Environment, FileSystemLoader

from viewer import addresses, blocks, formats, markup

PLOTLY_URL = f"/plotly-{version('plotly')}.js"

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=ChainableUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    function.__name__: function
    for function in (
        *(formats.number, formats.compact, formats.percent, formats.money, formats.duration, formats.clock),
        *(formats.size, formats.instant, formats.words, formats.plural, formats.score_title, formats.mapping),
        *(formats.text, formats.visible, formats.value, markup.markdown, markup.highlighted),
        *(blocks.figure, blocks.is_broad, blocks.data_url, blocks.kind),
    )
}
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_TEMPLATES.tests |= {"figure": formats.is_number, "hash": formats.is_hash}
_TEMPLATES.globals |= {"url": addresses.url, "task_url": addresses.task_url, "plotly_url": PLOTLY_URL}


def render(request: Request, template: str, /, status: int = 200, **context: Any) -> Response:
    page = _TEMPLATES.get_template(template).render(
        request=request,
        root=request.app.state.results.folder.name or "/",
        changed=partial(addresses.changed, request),
        **context,
    )
    return HTMLResponse(page.encode(errors="replace"), status)
