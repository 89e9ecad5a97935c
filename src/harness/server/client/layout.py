"""Prints a reply so that it can be read."""

import json


def layout(value: object, indent: str = "") -> str:
    """JSON with one line for whatever is short, or is only a list of numbers."""
    flat, deeper = json.dumps(value), indent + "  "
    if isinstance(value, dict) and len(flat) > 100:
        lines = [f"{deeper}{json.dumps(name)}: {layout(item, deeper)}" for name, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and len(flat) > 60 and isinstance(value[0], str | list | dict):
        return "[\n" + ",\n".join(deeper + layout(item, deeper) for item in value) + f"\n{indent}]"
    return flat
