"""The messages so far: stored for `playfield resume`, and made shorter when they no longer fit."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from harness import StateFile

Message = dict[str, Any]

_OPENING = 2  # The system message and the task stay for good.
_SHORT_OUTPUT = 300
_LEFT_OUT = "\n\n(Some earlier messages no longer fit and were left out. Your files are as you left them.)"


class Conversation:
    def __init__(self, file: Path) -> None:
        self._file = StateFile(file)
        stored = self._file.read()
        self.messages: list[Message] = stored.get("messages", [])
        self.tools: str | None = stored.get("tools")
        """`native` or `text`, once it is known."""
        self._answer_open_calls()

    def add(self, message: Message) -> None:
        if message["role"] == "user" and self.messages and self.messages[-1]["role"] == "user":
            # Many chat templates insist that the two sides take turns.
            if not self.messages[-1]["content"].endswith(message["content"]):
                self.messages[-1]["content"] += f"\n\n{message['content']}"
        else:
            if message["role"] == "user" and self.messages and self.messages[-1]["role"] == "tool":
                self.messages.append({"role": "assistant", "content": "(interrupted)"})
            self.messages.append(message)
        self.save()

    def save(self) -> None:
        self._file.write({"tools": self.tools, "messages": self.messages})

    def forget(self, fields: Collection[str]) -> bool:
        """Take these out of every message. Return whether there were any."""
        return bool([message.pop(name) for message in self.messages for name in fields if name in message])

    def size(self) -> int:
        return len(json.dumps(self.messages, ensure_ascii=False))

    def opening_size(self) -> int:
        """What no shrinking takes away."""
        return len(json.dumps(self.messages[:_OPENING], ensure_ascii=False))

    def shrink(self, share: float) -> bool:
        """Come down to a share of the size, losing the least useful first. Return whether anything could go."""
        before = self.size()
        wanted = before * share
        for message in self.messages[_OPENING:-2]:
            if self.size() > wanted and message["role"] != "assistant":
                message["content"] = shortened(message["content"], _SHORT_OUTPUT)
        while self.size() > wanted and self._drop_oldest(keep_last=True):
            pass
        for message in self.messages[_OPENING:]:
            if (excess := self.size() - wanted) > 0:
                message["content"] = shortened(message["content"], max(_SHORT_OUTPUT, len(message["content"]) - excess))
        if self.size() >= before and not self._drop_oldest(keep_last=False):
            return False
        self.save()
        return True

    def _drop_oldest(self, *, keep_last: bool) -> bool:
        """A reply goes together with the results of its calls."""
        replies = [index for index, message in enumerate(self.messages) if message["role"] == "assistant"]
        if len(replies) <= keep_last:
            return False
        del self.messages[replies[0] : replies[1] if len(replies) > 1 else None]
        if _LEFT_OUT not in self.messages[1]["content"]:
            self.messages[1]["content"] += _LEFT_OUT
        return True

    def _answer_open_calls(self) -> None:
        """A kill during a tool call leaves it with no result, which a server would refuse."""
        last = max((index for index, one in enumerate(self.messages) if one["role"] == "assistant"), default=None)
        if last is not None:
            answered = {message.get("tool_call_id") for message in self.messages[last:]}
            for call in self.messages[last].get("tool_calls", []):
                if call["id"] not in answered:
                    self.messages.append({"role": "tool", "tool_call_id": call["id"], "content": "Interrupted."})


def shortened(text: str, most: float) -> str:
    half = int(most) // 2
    if len(text) <= most + 60:  # The mark itself takes room.
        return text
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
