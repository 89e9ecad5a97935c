"""The three model APIs: their routes, and how a reply tells its usage and its end."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

from harness.gateway.provider import ApiName, Usage, token_count

Document = dict[str, Any]

_COUNT = "/messages/count_tokens"
_BROKEN_OFF = ("error", "abort", "network_error", "insufficient_system_resource")


def _count(document: Any, *path: str) -> int:
    for name in path:
        document = document.get(name) if isinstance(document, dict) else None
    return token_count(document)


class Dialect(ABC):
    """An instance follows one reply."""

    default_url: ClassVar[str]
    url_variable: ClassVar[str]
    key_variable: ClassVar[str]
    routes: ClassVar[tuple[str, ...]]
    """Below /v1. The first is the one that asks for a reply."""
    reply_field: ClassVar[str]
    """The list without which a document is no reply."""
    ends_with_done: ClassVar[bool] = False
    """Whether `data: [DONE]` says that a stream is whole."""
    small_headers: ClassVar[dict[str, str]] = {}
    """What a request needs that no program wrote."""

    def __init__(self, route: str = "") -> None:
        self.is_a_count = route == _COUNT
        """Whether only a number of tokens was asked for, which is free."""
        self.usage: Usage | None = None
        self.has_begun = False
        """Whether the model has said anything. Until then, a failure can be hidden from the agent."""
        self.is_complete = False
        self.has_final_usage = False

    @classmethod
    def url(cls, base_url: str, route: str) -> str:
        return base_url.rstrip("/") + route

    @classmethod
    def authorization(cls, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    @classmethod
    def metered(cls, request: Document) -> Document:
        """The request, such that its reply tells its usage."""
        return request

    @classmethod
    def small_request(cls, model: str, text: str) -> Document:
        return {"model": model, "messages": [{"role": "user", "content": text}]}

    @abstractmethod
    def take_event(self, event: Document) -> None: ...

    def take_whole(self, reply: Document) -> bool:
        """Return whether it is a reply: some servers tell of a failure with status 200."""
        self._take_usage(reply.get("usage"))
        self.is_complete = self.is_a_count or isinstance(reply.get(self.reply_field), list)
        return self.is_complete

    def error_in(self, event: Document) -> Any:
        return event if "error" in (event.get("type"), event.get("object")) else event.get("error")

    def take_usage_of_failure(self, event: Document) -> None:
        self._take_usage(event.get("usage") or (event.get("response") or {}).get("usage"))

    def _take_usage(self, usage: Any) -> None:
        if isinstance(usage, dict) and (found := self.read_usage(usage)).tokens:
            self.usage, self.has_final_usage = found, True

    @abstractmethod
    def read_usage(self, usage: Document) -> Usage: ...


class Messages(Dialect):
    default_url, url_variable, key_variable = "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"
    routes, reply_field = ("/messages", _COUNT), "content"
    small_headers: ClassVar[dict[str, str]] = {"anthropic-version": "2023-06-01"}

    @classmethod
    def url(cls, base_url: str, route: str) -> str:
        return base_url.rstrip("/").removesuffix("/v1") + "/v1" + route

    @classmethod
    def authorization(cls, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    @classmethod
    def small_request(cls, model: str, text: str) -> Document:
        return super().small_request(model, text) | {"max_tokens": 16}

    def take_event(self, event: Document) -> None:
        kind = event.get("type")
        if kind == "message_start":
            self._take_usage((event.get("message") or {}).get("usage"))
            self.has_final_usage = False
        elif kind == "message_delta":
            self._take_usage(event.get("usage"))
        self.has_begun |= kind not in ("message_start", "content_block_start", "ping")
        self.is_complete |= kind == "message_stop"

    def read_usage(self, usage: Document) -> Usage:
        """Later events give running totals, of some kinds only."""
        found = {
            "input_tokens": _count(usage, "input_tokens"),
            "cache_read_tokens": _count(usage, "cache_read_input_tokens"),
            "cache_write_tokens": _count(usage, "cache_creation_input_tokens"),
            "output_tokens": _count(usage, "output_tokens"),
            "reasoning_tokens": _count(usage, "output_tokens_details", "thinking_tokens"),
        }
        return replace(self.usage or Usage(), **{name: count for name, count in found.items() if count})


class _OpenAi(Dialect, ABC):
    default_url, url_variable, key_variable = "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY"
    _input_name: ClassVar[str]
    _output_name: ClassVar[str]

    @classmethod
    def url(cls, base_url: str, route: str) -> str:
        has_no_path = base_url.rstrip("/").count("/") == 2
        return super().url(base_url, "/v1" * has_no_path + route)

    def read_usage(self, usage: Document) -> Usage:
        """Here the input includes what was cached."""
        given, said = self._input_name, self._output_name
        read = _count(usage, f"{given}_details", "cached_tokens")
        written = _count(usage, f"{given}_details", "cache_write_tokens")
        # Some servers leave reasoning out of the output, and count it in the total alone.
        output = max(_count(usage, said), _count(usage, "total_tokens") - _count(usage, given))
        reasoning = _count(usage, f"{said}_details", "reasoning_tokens")
        return Usage(max(0, _count(usage, given) - read - written), read, written, output, reasoning)


class Responses(_OpenAi):
    routes, reply_field = ("/responses", "/responses/compact"), "output"
    _input_name, _output_name = "input_tokens", "output_tokens"

    @classmethod
    def small_request(cls, model: str, text: str) -> Document:
        return {"model": model, "input": text, "max_output_tokens": 16, "store": False}

    def take_event(self, event: Document) -> None:
        kind = event.get("type")
        self._take_usage((event.get("response") or {}).get("usage"))
        self.has_begun |= kind not in ("response.created", "response.queued", "response.in_progress", "keepalive")
        self.is_complete |= kind in ("response.completed", "response.incomplete")

    def error_in(self, event: Document) -> Any:
        if event.get("type") == "response.failed":
            return (event.get("response") or {}).get("error") or {"code": "server_error"}
        return super().error_in(event)


class Chat(_OpenAi):
    routes, reply_field, ends_with_done = ("/chat/completions",), "choices", True
    _input_name, _output_name = "prompt_tokens", "completion_tokens"

    @classmethod
    def metered(cls, request: Document) -> Document:
        return request | {"stream_options": {"include_usage": True}} if request.get("stream") else request

    def take_event(self, event: Document) -> None:
        self._take_usage(event.get("usage"))
        for choice in event.get("choices") or []:
            self.is_complete |= bool(choice.get("finish_reason"))
            self.has_begun |= any(value for name, value in (choice.get("delta") or {}).items() if name != "role")

    def take_whole(self, reply: Document) -> bool:
        return super().take_whole(reply) and bool(reply["choices"])

    def error_in(self, event: Document) -> Any:
        choices = event.get("choices")
        for choice in choices if isinstance(choices, list) and not event.get("error") else []:
            if isinstance(choice, dict) and (reason := choice.get("finish_reason")) in _BROKEN_OFF:
                return choice.get("error") or {"message": f"the server broke the reply off ({reason})"}
        return super().error_in(event)


DIALECTS: dict[ApiName, type[Dialect]] = {"messages": Messages, "responses": Responses, "chat": Chat}
