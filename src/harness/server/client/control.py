"""Runs a framework command and prints its reply: `python framework/control.py SubmitSolution`."""

import json
import sys
from urllib.parse import quote

from framework.connection import FrameworkError, request
from framework.layout import layout


def main(arguments: list[str]) -> int:
    try:
        if len(arguments) not in (1, 2) or arguments[0].startswith("-"):
            commands = " | ".join(request("GET", "/v1/task")["commands"])
            raise FrameworkError(f"usage: python framework/control.py {commands} | Left")
        if arguments == ["Left"]:
            print(layout(request("GET", "/v1/task")["left"]))
            return 0
        options = json.loads(arguments[1]) if len(arguments) == 2 else None
        print(layout(request("POST", f"/v1/commands/{quote(arguments[0], safe='')}", options)))
    except FrameworkError as error:
        print(json.dumps({"error": str(error)}))
        return 1
    except json.JSONDecodeError:
        print(json.dumps({"error": "a command's arguments, if it has any, are one JSON object. Try it without."}))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
