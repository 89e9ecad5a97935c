"""What a command prints on standard output."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from harness.terminal import printable


def emit(arguments: Namespace, document: dict[str, Any], lines: Iterable[str]) -> None:
    try:
        print(json.dumps(document, indent=2) if arguments.json else printable("\n".join(lines)), flush=True)
    except BrokenPipeError:  # Whoever read us has gone. The rest of a sweep still has to run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
