"""One try at one request: sends it to the provider, and streams the reply on."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx

from harness.gateway import failures
from harness.gateway.dialects import Dialect
from harness.gateway.failures import Failure
from harness.gateway.provider import Usage

_END_OF_EVENT = re.compile(rb"\r?\n\r?\n")
_CHARACTERS_A_TOKEN = 4
_ENCODED = re.compile(rb";base64,[\w+/=]+")  # A picture takes far fewer tokens than its size suggests.
_PASSED_BACK = ("content-type", "request-id", "x-request-id", "x-codex-turn-state")
_TEXT_FIELDS = ("delta", "text", "thinking", "partial_json", "content", "reasoning", "reasoning_content", "arguments")

Begin = Callable[[int, dict[str, str]], Awaitable[None]]
Write = Callable[[bytes], Awaitable[None]]


class Exchange:
    def __init__(self, reply: Dialect, key: str | None, begin: Begin, write: Write, heard: Callable[[], None]) -> None:
        """`heard` is called whenever the agent is given more of the reply."""
        self._reply, self._key, self._begin, self._write, self._heard = reply, key, begin, write, heard
        self._request_size = self._said = 0
        self._is_paid_for = False
        self.is_shown = False
        """Whether the agent has got any of the reply. If not, the request can be sent again unnoticed."""

    async def carry_out(self, client: httpx.AsyncClient, request: httpx.Request) -> Failure | None:
        self._request_size = len(_ENCODED.sub(b"", request.content))
        try:
            response = await client.send(request, stream=True)
            try:
                if response.is_success and "text/event-stream" in response.headers.get("content-type", ""):
                    return await self._stream(response)
                return await self._whole(response)
            finally:
                await response.aclose()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            return Failure("unreachable", self._masked(str(error)) or "no answer")
        except httpx.HTTPError as error:
            if self._reply.is_complete and self.is_shown:
                return None
            if isinstance(error, httpx.TimeoutException):
                return Failure("outage", "the provider fell silent (agent.stall_seconds)")
            return Failure("outage", f"the reply was cut off: {self._masked(str(error)) or type(error).__name__}")

    def usage(self) -> tuple[Usage | None, Usage | None]:
        """What the provider counted, and an estimate of what it did not get to tell."""
        told = self._reply.usage
        if self._reply.has_final_usage or not self._is_paid_for:
            return told, None
        unreported = Usage(output_tokens=max(0, self._said // _CHARACTERS_A_TOKEN - (told or Usage()).output_tokens))
        if told is None:
            unreported = replace(unreported, input_tokens=self._request_size // _CHARACTERS_A_TOKEN)
        return told, unreported if unreported.tokens else None

    async def _whole(self, response: httpx.Response) -> Failure | None:
        await response.aread()
        text, failure = self._masked(response.text), None
        if not response.is_success:
            failure = failures.of_status(response.status_code, response.headers, text)
        elif error := self._reply.error_in(document := _parsed(text) or {}):
            failure = failures.of_event(error)
        elif self._reply.take_whole(document):
            self._is_paid_for, self._said = not self._reply.is_a_count, _length_of_text(document)
        else:
            failure = Failure("address", f"the reply is not a model's: {' '.join(text.split())[:100]!r}")
        if failure and self._reply.is_a_count:
            failure = replace(failure, kind="request")  # Many servers count no tokens, and the program does without.
        if failure is None or failure.kind == "request":
            # A program would try any other status again.
            await self._show(response, 200 if failure is None else 413 if failure.status == 413 else 400)
            await self._write(text.encode())
        return failure

    async def _stream(self, response: httpx.Response) -> Failure | None:
        held, failure = b"", None
        async for raw in _events(response):
            held += self._masked(raw.decode(errors="replace")).encode()
            failure = self._take(raw)
            if failure and failure.kind != "request":
                return failure
            if failure or self._reply.has_begun or self._reply.is_complete:
                await self._show(response, 200)
                await self._write(held)
                held = b""
            if failure:
                return failure
        return None if self._reply.is_complete else Failure("outage", "the reply was cut off: its stream ended early")

    def _take(self, raw: bytes) -> Failure | None:
        data = b"\n".join(line[5:].strip() for line in raw.splitlines() if line.startswith(b"data:"))
        if data == b"[DONE]":
            self._reply.is_complete |= self._reply.ends_with_done and self._reply.has_begun
        elif event := _parsed(self._masked(data.decode(errors="replace"))):
            with suppress(AttributeError, TypeError):  # An event of an odd shape is the program's to judge.
                if error := self._reply.error_in(event):
                    self._reply.take_usage_of_failure(event)
                    return failures.of_event(error)
                self._reply.take_event(event)
                self._said += _length_of_text(event)
                self._is_paid_for |= self._reply.has_begun
        return None

    async def _show(self, response: httpx.Response, status: int) -> None:
        self._heard()
        if not self.is_shown:
            self.is_shown = True
            await self._begin(
                status, {name: response.headers[name] for name in _PASSED_BACK if name in response.headers}
            )

    def _masked(self, text: str) -> str:
        """Providers quote a key that they turn down. A short one, such as `none`, is no secret but a word."""
        return text.replace(self._key, "[key]") if self._key and len(self._key) >= 12 else text


async def _events(response: httpx.Response) -> AsyncIterator[bytes]:
    pending = b""
    async for chunk in response.aiter_bytes():
        *whole, pending = _END_OF_EVENT.split(pending + chunk)
        for event in whole:
            yield event + b"\n\n"
    if pending.strip() == b"data: [DONE]" or _parsed(pending.rpartition(b"data:")[2]):
        yield pending.rstrip() + b"\n\n"


def _parsed(text: str | bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict):
            return document
    return None


def _length_of_text(document: dict[str, Any]) -> int:
    length, pending = 0, list(document.items())
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += value.items()
        elif isinstance(value, list):
            pending += ((name, part) for part in value)
        elif isinstance(value, str) and name in _TEXT_FIELDS:
            length += len(value)
    return length
