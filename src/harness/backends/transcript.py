"""One transcript format, whichever program speaks."""

import json
from typing import Any

from harness.gateway.provider import Usage, token_count
from harness.nesting import is_too_deep
from harness.problem import Json
from harness.running.session import Session, workplace_of

_LONGEST_OUTPUT, _LONGEST_NOTICE = 64 << 10, 4000


class Transcript:
    def __init__(self, session: Session) -> None:
        self._session, self._task = session, workplace_of(session).task
        self._numbers: dict[str, int] = {}
        self.has_ended = self.has_spoken = False
        self.error: str | None = None
        self._worked_until = 0.0
        """The agent's time when it last did something."""

    def begin_turn(self) -> None:
        self._numbers.clear()
        self.has_ended, self.error = False, None
        self._worked_until = self._task.budget.clock.seconds

    def _has_worked(self) -> None:
        self.has_spoken, self._worked_until = True, max(self._worked_until, self._task.budget.clock.seconds)

    def message(self, text: str) -> None:
        if text.strip():
            self._has_worked()
            self._session.record("message", role="assistant", text=text)

    def reasoning(self, text: str) -> None:
        if text.strip():
            self._has_worked()
            self._session.record("reasoning", text=text)

    def tool_call(self, call: str, name: str, arguments: Json) -> None:
        """`call` is the program's id for it. Past a limit, the turn ends here instead."""
        self._has_worked()
        if call not in self._numbers:
            if is_too_deep(arguments):
                arguments = self._shortened(json.dumps(arguments), _LONGEST_OUTPUT)
            self._numbers[call] = self._session.count_tool_call(str(name), arguments, is_made=True)

    def tool_result(self, call: str, output: str, status: int | None) -> None:
        self._has_worked()
        output, status = self._shortened(output, _LONGEST_OUTPUT), _whole_number(status)
        self._session.record("tool_result", id=self._numbers.pop(call), status=status, output=output, ended_by=None)

    def blocks(self, content: Any, role: str) -> None:
        """Take a message's content in the form of Anthropic's API, which several programs use."""
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match block["type"]:
                case "text":
                    (self.message if role == "assistant" else self.notice)(block["text"])
                case "thinking":
                    self.reasoning(block["thinking"])
                case "tool_use":
                    self.tool_call(block["id"], block["name"], block["input"])
                case "tool_result":
                    parts = block.get("content") or ""
                    texts = [parts] if isinstance(parts, str) else [p.get("text", f"[{p['type']}]") for p in parts]
                    self.tool_result(block["tool_use_id"], "\n".join(texts), int(bool(block.get("is_error"))))
                case _:
                    self.keep(block)

    def notice(self, text: str) -> None:
        """Something that the program says, and not its model."""
        self._session.record("notice", text=self._shortened(text, _LONGEST_NOTICE))

    def keep(self, event: dict[str, Any]) -> None:
        text = json.dumps(event)
        data = (
            event if len(text) <= _LONGEST_OUTPUT and not is_too_deep(event) else self._shortened(text, _LONGEST_OUTPUT)
        )
        self._session.record("agent_event", data=data)

    def own_usage(self, model: str, **counts: int) -> None:
        """For a subscription, which no gateway meters: the program's own count, by the names of `Usage`."""
        from harness.gateway.forwarding import record_usage

        if (usage := Usage(**{name: token_count(count) for name, count in counts.items()})).tokens:
            fields = {"model": model, "estimated": False, "seconds": None}
            record_usage(self._task.budget, self._task.record, usage, None, **fields)

    def own_retry(self, reason: str, status: int | None, wait_seconds: float) -> None:
        """For a subscription: a request has failed. Neither its time nor the wait that follows is charged."""
        clock, wait_seconds = self._task.budget.clock, min(600.0, max(0.0, float(wait_seconds)))
        clock.refund(max(0.0, clock.seconds - max(0.0, self._worked_until - wait_seconds)))
        reason = self._shortened(reason, _LONGEST_NOTICE)
        self._session.record("retry", status=_whole_number(status), reason=reason, wait_seconds=wait_seconds)

    def end_turn(self, error: str | None = None) -> None:
        """The turn is over. With an error, it is taken again."""
        self.has_ended, self.error = True, error and self._shortened(" ".join(error.split()), 500)

    def give_up(self, stop_reason: str, message: str) -> None:
        """End the task at once, and leave it incomplete: `usage_limit` or `agent_api`."""
        self._task.budget.fail(stop_reason, self._shortened(" ".join(message.split()), 800))

    def _shortened(self, text: str, most: int) -> str:
        if not isinstance(text, str):
            raise TypeError  # The event is then kept as it came.
        text = self._task.concealer.in_text(text)  # First, as a cut could go through a secret.
        if len(text) <= most:
            return text
        return f"{text[: most // 2]}\n[{len(text) - most:,} characters left out]\n{text[-most // 2 :]}"


def _whole_number(status: Any) -> int | None:
    return status if type(status) is int and abs(status) < 1 << 32 else None
