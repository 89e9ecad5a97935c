"""What an agent has spent, and why it must stop."""

import threading
import time
from pathlib import Path

from harness.errors import Refusal
from harness.settings import Limits

_SECONDS_TO_FINISH_A_TOOL = 5


class Budget:
    def __init__(self, limits: Limits, stop_file: Path | None, cancel: threading.Event) -> None:
        self._limits, self._stop_file, self._cancel = limits, stop_file, cancel
        self._began = time.monotonic()
        self._reason: str | None = None
        self._kill_at = float("inf")
        self.turns = self.tool_calls = self.actions = self.idle_turns = 0

    def start_clock(self) -> None:
        """Setting the task up is not the agent's time."""
        self._began = time.monotonic()

    def stop(self, reason: str, *, gently: bool = False) -> None:
        """The first reason stands. A gentle stop gives the running tool a moment to finish."""
        self._reason = self._reason or reason
        self._kill_at = min(self._kill_at, time.monotonic() + (_SECONDS_TO_FINISH_A_TOOL if gently else 0))

    def stop_reason(self) -> str | None:
        seconds_left = self._seconds_left()
        if self._cancel.is_set():
            self._reason = None
            self.stop("interrupted")
        elif seconds_left is not None and seconds_left <= 0:
            self.stop("walltime_limit")
        elif self._reason is None and self._stop_file and self._stop_file.exists():
            self.stop("stop_file", gently=True)
        return self._reason

    def must_kill(self) -> bool:
        return self.stop_reason() is not None and time.monotonic() >= self._kill_at

    def may_take_a_turn(self) -> bool:
        limits = self._limits
        for reason, spent, limit in (
            ("loop_limit", self.turns, limits.max_turns_per_task),
            ("tool_call_limit", self.tool_calls, limits.max_tool_calls),
            ("no_tool_progress", self.idle_turns, limits.max_consecutive_no_tool_turns),
        ):
            if limit is not None and spent >= limit:
                self.stop(reason)
        return self.stop_reason() is None

    def spend_tool_call(self) -> bool:
        if self.stop_reason() is None and self.tool_calls == self._limits.max_tool_calls:
            self.stop("tool_call_limit")
        if self._reason is None:
            self.tool_calls += 1
        return self._reason is None

    def check_action(self) -> None:
        if self.actions >= (self._limits.max_actions_per_task or float("inf")):
            self.stop("real_action_limit", gently=True)
        self.check_open()

    def check_open(self) -> None:
        if self._reason is not None:
            raise Refusal(f"the task has ended ({self._reason}). There is nothing more to do.")

    def spent(self) -> dict[str, float]:
        seconds = round(time.monotonic() - self._began, 3)
        return {"turns": self.turns, "tool_calls": self.tool_calls, "actions": self.actions, "seconds": seconds}

    def left(self) -> dict[str, int]:
        """What remains of each limit that is set."""
        limits = self._limits
        left = {
            name: limit - spent
            for name, spent, limit in (
                ("turns", self.turns, limits.max_turns_per_task),
                ("tool_calls", self.tool_calls, limits.max_tool_calls),
                ("actions", self.actions, limits.max_actions_per_task),
            )
            if limit is not None
        }
        seconds = self._seconds_left()
        return left if seconds is None else left | {"seconds": max(0, round(seconds))}

    def _seconds_left(self) -> float | None:
        own, deadline = self._limits.max_seconds_per_task, self._limits.experiment_deadline_unix
        left = [own - (time.monotonic() - self._began)] if own else []
        return min([*left, deadline - time.time()] if deadline else left, default=None)
