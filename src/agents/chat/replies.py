"""Puts a streamed reply together, and finds the commands in it however the model wrote them."""

import json
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

TOOL = "shell"
HOW_TO_CALL = f'Call the tool `{TOOL}` with one JSON object, such as {{"command": "ls"}}.'
_THOUGHT_TEXTS, _THOUGHT_BLOCKS = ("reasoning_content", "reasoning"), "reasoning_details"
THOUGHT_FIELDS = (*_THOUGHT_TEXTS, _THOUGHT_BLOCKS)

_THINKING = re.compile(r"\s*(?:<think>)?(.*?)</think>\s*", re.DOTALL)
_FENCED = re.compile(r"^(`{3,})(?:bash|sh|shell)[ \t]*\r?\n(.*?)^\1[ \t]*\r?$", re.DOTALL | re.MULTILINE)
_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_NAMES = (TOOL, "bash", "sh")


@dataclass(frozen=True)
class Call:
    id: str
    command: str = ""
    fault: str | None = None
    """What is wrong with it, for the model to read."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Fields of the server's own, such as a signature, which it wants back."""

    def as_sent(self) -> dict[str, Any]:
        """Always well-formed: servers refuse a history that holds broken arguments."""
        function = {"name": TOOL, "arguments": json.dumps({"command": self.command})}
        return {**self.extra, "id": self.id, "type": "function", "function": function}


class Reply:
    def __init__(self) -> None:
        self.text = self.reasoning = ""
        self.finish_reason: str | None = None
        self._calls: dict[Any, dict[str, Any]] = {}
        self.thoughts: dict[str, Any] = {}
        """The reasoning, in the fields that the server gave it in."""

    def take(self, chunk: dict[str, Any]) -> None:
        """A stream's chunk, or the whole reply of a server that does not stream."""
        for choice in (chunk.get("choices") or [])[:1]:
            delta = choice.get("delta") or choice.get("message") or {}
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            self.text += _text_of(delta.get("content"))
            self.reasoning += _text_of(delta.get("reasoning_content") or delta.get("reasoning"))
            self._take_thoughts(delta)
            for part in delta.get("tool_calls") or []:
                self._take_call(part)

    def _take_thoughts(self, delta: dict[str, Any]) -> None:
        for name in _THOUGHT_TEXTS:
            if text := _text_of(delta.get(name)):
                self.thoughts[name] = self.thoughts.get(name, "") + text
        for part in delta.get(_THOUGHT_BLOCKS) or []:
            blocks = self.thoughts.setdefault(_THOUGHT_BLOCKS, [])
            if blocks and "data" not in part and all(blocks[-1].get(n) == part.get(n) for n in ("type", "index")):
                texts = {n: (blocks[-1].get(n) or "") + part[n] for n in ("text", "summary") if part.get(n)}
                blocks[-1] |= {name: value for name, value in part.items() if value} | texts
            else:
                blocks.append(part)

    def _take_call(self, part: dict[str, Any]) -> None:
        # Some servers give no index, and some give every call the same one.
        index = part.get("index")
        same = [key for key in self._calls if key[0] == index and part.get("id") in (None, "", key[1])]
        key = same[-1] if same else (index, part.get("id"))
        call = self._calls.setdefault(key, {"id": part.get("id"), "name": "", "arguments": "", "extra": {}})
        function = part.get("function") or {}
        arguments = function.get("arguments") or ""
        call["name"] = function.get("name") or call["name"]
        call["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)
        call["extra"] |= {name: part[name] for name in ("extra_content",) if name in part}

    def separate_thinking(self) -> None:
        if not self.reasoning and (thought := _THINKING.match(self.text)):
            self.reasoning, self.text = thought[1].strip(), self.text[thought.end() :]

    def native_calls(self) -> list[Call]:
        """Those that the server parsed; failing that, those that it left in the text."""
        calls = [_call(one["name"], one["arguments"], one["id"], one["extra"]) for one in self._calls.values()]
        if not calls:
            for written in _TAGGED.findall(self.text):
                parsed = _parsed(written)
                calls.append(_call(parsed.get("name", TOOL), parsed.get("arguments", written)))
            self.text = _TAGGED.sub("", self.text)
        return calls

    def fenced_calls(self) -> list[Call]:
        return [Call(_new_id(), command) for _, command in _FENCED.findall(self.text) if command.strip()]


def _text_of(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text_of(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def _new_id() -> str:
    return secrets.token_hex(5)[:9]  # The one length that every server takes.


def _parsed(value: Any) -> dict[str, Any]:
    for _ in range(2):  # Arguments are sometimes encoded twice.
        with suppress(ValueError, TypeError, RecursionError):
            value = json.loads(value, strict=False)
    return value if isinstance(value, dict) else {}


def _call(name: Any, arguments: Any, call_id: Any = None, extra: dict[str, Any] | None = None) -> Call:
    parsed = _parsed(arguments)
    command, fault = parsed.get("command", parsed.get("cmd")), None
    if str(name).lower() not in _NAMES:
        fault = f"There is no tool named {str(name)[:60]!r}."
    elif not isinstance(command, str) or not command.strip():
        fault = f"These arguments are not JSON with a `command` that is text: {str(arguments)[:200]!r}."
    return Call(str(call_id or _new_id()), "" if fault else str(command), fault, extra or {})
