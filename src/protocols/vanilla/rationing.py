"""Allows each command once in a tool call, so that a limit on tool calls limits the commands too."""

import time

from harness import Refusal, Task

_SECONDS_TO_HEAR_OF_A_CALL = 1


class Rations:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._last_call: dict[str, int] = {}

    def charge(self, command: str) -> None:
        deadline = time.monotonic() + _SECONDS_TO_HEAR_OF_A_CALL  # A program's report of it may be on its way.
        while True:
            # A program may announce several calls and then make them in turn.
            calls = self._task.running_tool_calls or {self._task.budget.tool_calls}
            if unused := [number for number in calls if number > self._last_call.get(command, 0)]:
                self._last_call[command] = min(unused)
                return
            if time.monotonic() > deadline:
                raise Refusal(
                    f"{command} was run in this tool call already. Look at its result, then run it in another."
                )
            time.sleep(0.02)
