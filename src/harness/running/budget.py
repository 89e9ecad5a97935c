"""What an agent has spent, and why it must stop."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.errors import Refusal
from harness.settings import Limits

_SECONDS_TO_FINISH_A_TOOL = 5
_NO_PRICE = (
    "the provider counted tokens that have no price, so the cap on cost cannot be kept. "
    "Start a new run with agent.price.cache_write set."
)
_SPENT_BY_AN_OUTAGE = (
    "failed requests used up the rest of limits.{}, so a score would be the provider's doing. "
    "Start a new run or, to score what the agent has, make a file named STOP in the run folder and resume."
)
INTERRUPTIONS = ("interrupted", "agent_api", "usage_limit", "sweep_cost_limit", "loop_crash")
"""After one of these a resumed agent goes on. Any other reason was its own end."""


class Clock:
    """An agent's time, less what it waited for others."""

    def __init__(self, seconds: float = 0, waited: float = 0) -> None:
        self._began, self._waited = time.monotonic() - seconds - waited, waited
        self._paused_at: float | None = None
        self._pauses, self._lock = 0, threading.Lock()

    @property
    def seconds(self) -> float:
        with self._lock:
            return max(0.0, (self._paused_at or time.monotonic()) - self._began - self._waited)

    @property
    def waited(self) -> float:
        with self._lock:
            return self._waited + (time.monotonic() - self._paused_at if self._paused_at else 0)

    def refund(self, seconds: float) -> None:
        with self._lock:
            self._waited += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            self._pauses += 1
            self._paused_at = self._paused_at or time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if not self._pauses and self._paused_at:
                    self._waited += time.monotonic() - self._paused_at
                    self._paused_at = None


class Budget:
    def __init__(
        self, limits: Limits, stop_file: Path | None, cancel: threading.Event, spent: Mapping[str, Any] | None = None
    ) -> None:
        """`spent` is what `spent()` gave before the run was interrupted."""
        self._limits, self._stop_file, self._cancel = limits, stop_file, cancel
        self._before = spent = spent or {}
        self._reason: str | None = None
        self._kill_at = float("inf")
        self.failure: str | None = None
        """What ended the agent's work through no fault of its own. The task then gets no score."""
        self.turns: int = spent.get("turns", 0)
        self.tool_calls: int = spent.get("tool_calls", 0)
        self.actions: int = spent.get("actions", 0)
        self.tokens: int = spent.get("tokens", 0)
        self.estimated_tokens: int = spent.get("estimated_tokens", 0)
        self.cost_usd: float | None = spent.get("cost_usd", 0.0)
        self.idle_turns = 0
        self.shared_cap: Callable[[], str | None] = lambda: None
        """Gives a reason once the money that is shared with other tasks is spent."""
        self.start_clock()

    def start_clock(self) -> None:
        """Setting the task up is not the agent's time."""
        self.clock = Clock(self._before.get("seconds", 0), self._before.get("waited_seconds", 0))

    def stop(self, reason: str, *, gently: bool = False) -> None:
        """The first reason stands. A gentle stop gives the running tool a moment to finish."""
        self._reason = self._reason or reason
        self._kill_at = min(self._kill_at, time.monotonic() + (_SECONDS_TO_FINISH_A_TOOL if gently else 0))

    def fail(self, reason: str, message: str) -> None:
        """Stop for a cause that is not the agent's, unless the agent had come to its own end."""
        if self._reason in (None, "walltime_limit") and self.failure is None:
            self._reason, self.failure = reason, message
        self.stop(reason)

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

    def is_interrupted(self) -> bool:
        return self.stop_reason() in INTERRUPTIONS

    def must_kill(self) -> bool:
        return self.stop_reason() is not None and time.monotonic() >= self._kill_at

    def may_take_a_turn(self) -> bool:
        """The shared cap is left to the turn's requests, since a resume takes the last turn again."""
        self._stop_at("loop_limit", self.turns, self._limits.max_turns_per_task)
        self._stop_at_the_models_limits()
        self._stop_at("no_tool_progress", self.idle_turns, self._limits.max_consecutive_no_tool_turns)
        return self.stop_reason() is None

    def may_ask_the_model(self) -> bool:
        self._stop_at_the_models_limits()
        is_capped = self._limits.max_cost_usd or self._limits.max_sweep_cost_usd
        if self.stop_reason() is None and is_capped and self.cost_usd is None:  # Else nothing would stop it.
            self.fail("agent_api", _NO_PRICE)
        # What others spent must not lower this agent's score, so it gets none until it can go on.
        if self.stop_reason() is None and (objection := self.shared_cap()):
            self.fail("sweep_cost_limit", objection)
        return self.stop_reason() is None

    def fail_if_spent_by_an_outage(self) -> bool:
        """After a failed request. Its tokens may be billed, so they count, but they must not end in a score."""
        for name, spent in (("max_tokens", self.tokens), ("max_cost_usd", self.cost_usd or 0)):
            if spent >= (getattr(self._limits, name) or float("inf")) and self.stop_reason() is None:
                self.fail("agent_api", _SPENT_BY_AN_OUTAGE.format(name))
                return True
        return False

    def _stop_at_the_models_limits(self) -> None:
        self._stop_at("tool_call_limit", self.tool_calls, self._limits.max_tool_calls)
        self._stop_at("token_limit", self.tokens, self._limits.max_tokens)
        self._stop_at("cost_limit", self.cost_usd or 0, self._limits.max_cost_usd)

    def _stop_at(self, reason: str, spent: float, limit: float | None) -> None:
        if limit is not None and spent >= limit:
            self.stop(reason)

    def spend_tool_call(self, *, is_made: bool) -> bool:
        """One that is made already counts though the task has ended, since it may be what ended it."""
        if self.stop_reason() and not is_made:
            return False
        if self.tool_calls >= (self._limits.max_tool_calls or float("inf")):
            self.stop("tool_call_limit")
            return False
        self.tool_calls += 1
        return True

    def spend_tokens(self, tokens: int, cost_usd: float | None, *, estimated: bool) -> None:
        """One cost that is unknown makes the sum unknown."""
        self.tokens += tokens
        self.estimated_tokens += tokens * estimated
        self.cost_usd = None if cost_usd is None or self.cost_usd is None else round(self.cost_usd + cost_usd, 9)

    def check_action(self) -> None:
        if self.actions >= (self._limits.max_actions_per_task or float("inf")):
            self.stop("real_action_limit", gently=True)
        self.check_open()

    def check_open(self) -> None:
        if self._reason is not None:
            raise Refusal(f"the task has ended ({self._reason}). There is nothing more to do.")

    def spent(self) -> dict[str, Any]:
        spent: dict[str, Any] = {"turns": self.turns, "tool_calls": self.tool_calls, "actions": self.actions}
        spent |= {"seconds": round(self.clock.seconds, 3), "waited_seconds": round(self.clock.waited, 3)}
        return spent | {"tokens": self.tokens, "estimated_tokens": self.estimated_tokens, "cost_usd": self.cost_usd}

    def left(self) -> dict[str, float]:
        """What remains of each limit that is set."""
        limits = self._limits
        left = {
            name: max(0, round(limit - spent, 4))
            for name, spent, limit in (
                ("turns", self.turns, limits.max_turns_per_task),
                ("tool_calls", self.tool_calls, limits.max_tool_calls),
                ("actions", self.actions, limits.max_actions_per_task),
                ("tokens", self.tokens, limits.max_tokens),
                ("usd", self.cost_usd or 0, limits.max_cost_usd),
            )
            if limit is not None
        }
        seconds = self._seconds_left()
        return left if seconds is None else left | {"seconds": max(0, round(seconds))}

    def left_in_words(self) -> str:
        return ", ".join(f"{amount} {name.replace('_', ' ')}" for name, amount in self.left().items())

    def _seconds_left(self) -> float | None:
        own, deadline = self._limits.max_seconds_per_task, self._limits.experiment_deadline_unix
        left = [own - self.clock.seconds] if own else []
        return min([*left, deadline - time.time()] if deadline else left, default=None)
