"""Runs a framework command and prints its reply: `python framework/commands.py RunController`."""

import json
import sys
from pathlib import Path
from urllib.parse import quote

from framework.connection import FrameworkError, request
from framework.layout import layout


def main(arguments: list[str]) -> int:
    try:
        task = request("GET", "/v1/task")
        if arguments == ["Left"]:
            reply = task["left"]
        elif len(arguments) == 1 and not arguments[0].startswith("-"):
            reply = request("POST", f"/v1/commands/{quote(arguments[0], safe='')}")
        else:
            raise FrameworkError(f"usage: python framework/commands.py {' | '.join(task['commands'])} | Left")
    except FrameworkError as error:
        print(json.dumps({"error": str(error)}))
        return 1
    # The framework never writes into the workspace, where a link could lead it anywhere.
    for name, text in reply.pop("files", {}).items():
        path = Path(__file__).parents[1] / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    print(layout(reply))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
