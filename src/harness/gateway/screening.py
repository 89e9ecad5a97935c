"""Finds what in a request would have the provider reach out for the agent.

A sandbox with no network does not stop a web search that runs at the provider.
"""

import re
from collections.abc import Iterator
from typing import Any

# Tools that the agent's own program runs. All others are refused, those of next year too.
_OWN_TOOLS = re.compile(r"function|custom|namespace|local_shell|apply_patch|(bash|text_editor|computer|memory)_\d{8}")
_REACHING_FIELDS = frozenset(
    ("mcp_servers", "container", "plugins", "data_sources", "prompt", "background", "conversation")
)
_SERVER_TOOL_FIELD = re.compile(r"search|grounding|retriev|brows|connector|extra_body|fallback|^models$")
_SCHEMAS = ("parameters", "input_schema", "output_schema", "schema", "json_schema")
_ADDRESSES = ("image_url", "file_url", "video_url", "audio_url", "file_id", "url")


def objection(request: dict[str, Any]) -> str | None:
    """Why a request is refused, if it is."""
    for name, value in request.items():
        if value not in (None, False, []) and (name in _REACHING_FIELDS or _SERVER_TOOL_FIELD.search(name)):
            return f"the field {name!r}"
    return next(_objections(request), None)


def _objections(request: dict[str, Any]) -> Iterator[str]:
    pending: list[Any] = [request]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            for name, part in value.items():
                if name == "tools" and part is not None:
                    yield from filter(None, map(_tool_objection, part if isinstance(part, list) else [part]))
                elif name in _ADDRESSES and isinstance(part, str) and not part.startswith("data:"):
                    yield f"a {name} for the provider to fetch"
                # A schema, or a call's arguments, may use any word.
                if name not in _SCHEMAS and not (name == "input" and value.get("type") == "tool_use"):
                    pending.append(part)


def _tool_objection(tool: Any) -> str | None:
    if not isinstance(tool, dict):
        return "a tool that is not an object"
    kind = tool.get("type") or ("custom" if "input_schema" in tool else next(iter(tool), "of no type"))
    is_local = kind == "tool_search" and tool.get("execution") == "client"
    is_local |= kind == "shell" and tool.get("environment") in (None, {"type": "local"})
    return None if is_local or _OWN_TOOLS.fullmatch(str(kind)) else f"the tool {str(kind)[:60]!r}"
