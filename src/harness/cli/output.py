"""What a command prints on standard output."""

import json
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from harness.terminal import printable


def emit(arguments: Namespace, document: dict[str, Any], lines: Iterable[str]) -> None:
    print(json.dumps(document, indent=2) if arguments.json else printable("\n".join(lines)), flush=True)


def columns(rows: Iterable[tuple[str, ...]], indent: str = "  ") -> list[str]:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in table]
