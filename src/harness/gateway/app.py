"""The gateway as the sandbox sees it: one API, one model, and a token in place of the key."""

import asyncio
import hmac
import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from harness.gateway.dialects import DIALECTS
from harness.gateway.forwarding import Forwarder
from harness.gateway.provider import Provider
from harness.gateway.screening import objection
from harness.running.budget import Budget

LARGEST_REQUEST = 64 << 20
_PASSED_ON = ("anthropic-", "openai-beta", "user-agent", "originator", "session", "thread", "x-codex-", "x-openai-")
_SECONDS_BETWEEN_LOOKS = 0.05


class _Refused(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        self.message, self.status = message, status


class Gateway:
    def __init__(self, provider: Provider, token: str, budget: Budget, record: Callable[..., None]) -> None:
        self._provider, self._token, self._budget, self._record = provider, token.encode(), budget, record
        self._dialect, self._forwarder = DIALECTS[provider.api], Forwarder(provider, budget, record)
        # One at a time, so that a limit is passed by one request at most.
        self._turnstile = asyncio.Lock()
        self._model: str | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._authenticate(request)
            route = scope["path"].removeprefix("/v1")
            if request.method != "POST" or route not in self._dialect.routes:
                raise _Refused(f"only POST /v1{self._dialect.routes[0]} is served here", 404)
            async with self._turnstile:
                await self._serve(request, route, self._screened(await _read(request)), send)
        except ClientDisconnect:
            pass
        except _Refused as refused:
            error = {"type": "invalid_request_error", "message": f"Playfield's gateway: {refused.message}."}
            await JSONResponse({"type": "error", "error": error}, refused.status)(scope, receive, send)
        except Exception as error:
            self._budget.fail("loop_crash", f"the gateway broke down: {type(error).__name__}: {error}"[:300])

    def _authenticate(self, request: Request) -> None:
        given = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if not hmac.compare_digest(given.encode(), self._token):
            raise _Refused("the token is missing or wrong", 401)

    def _screened(self, body: dict[str, Any]) -> dict[str, Any]:
        # A program may spell out an alias such as `opus`. It does so first, before the model has had a say.
        self._model = self._model or str(body.get("model"))
        if body.get("model") not in (self._model, self._provider.model):
            message = f"this run's model is {self._model}, and no other is served"
        elif found := objection(body):
            message = f"{found} is refused: nothing may run at the provider but the model"
        else:
            for name, value in self._provider.additions.items():
                is_merged = isinstance(value, dict) and isinstance(body.get(name), dict)
                body[name] = body[name] | value if is_merged else value
            return self._dialect.metered(body)
        self._record("refusal", message=message[:300])
        raise _Refused(message)

    async def _serve(self, request: Request, route: str, body: dict[str, Any], send: Send) -> None:
        has_begun = False

        async def begin(status: int, headers: dict[str, str]) -> None:
            nonlocal has_begun
            has_begun, listed = True, [(name.encode(), value.encode()) for name, value in headers.items()]
            await send({"type": "http.response.start", "status": status, "headers": listed})

        async def write(data: bytes) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": True})

        headers = {n: v for n, v in request.headers.items() if n.startswith(_PASSED_ON) and v.isascii()}
        route += "?beta=true" * (request.scope["query_string"] == b"beta=true")
        hangs_up = asyncio.ensure_future(request.receive())
        try:
            if self._budget.may_ask_the_model():
                work = asyncio.ensure_future(self._forwarder.forward(route, headers, body, begin, write))
                if await self._follow(work, hangs_up):
                    return await send({"type": "http.response.body"})
            # A reply that is left unfinished drops the connection, which no program can take for success.
            if not has_begun and (reason := self._budget.stop_reason()):
                await asyncio.wait([hangs_up], timeout=0.5)  # Its report of the last tool call may be on its way.
                self._budget.stop(reason)
                await asyncio.wait([hangs_up], timeout=1)  # It is being killed, and need not fail first.
                raise _Refused(f"the task has ended ({reason})")
        finally:
            hangs_up.cancel()

    async def _follow(self, work: asyncio.Future[bool], hangs_up: asyncio.Future[Any]) -> bool:
        try:
            while not work.done() and not hangs_up.done() and not self._budget.must_kill():
                await asyncio.wait([work, hangs_up], timeout=_SECONDS_BETWEEN_LOOKS, return_when="FIRST_COMPLETED")
            if not work.done() and not self._budget.must_kill():
                await asyncio.wait([work], timeout=0.5)  # A program hangs up at the last event that it needs.
        finally:
            work.cancel()
            with suppress(asyncio.CancelledError):
                await work
        return not work.cancelled() and work.result()

    def settle(self) -> None:
        """Wait, in another thread, until the last request has been metered."""
        deadline = time.monotonic() + 5
        while self._turnstile.locked() and time.monotonic() < deadline:
            time.sleep(0.01)


async def _read(request: Request) -> dict[str, Any]:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > LARGEST_REQUEST:
            raise _Refused(f"the request is over {LARGEST_REQUEST >> 20} MB", 413)
    with suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(content), dict) and isinstance(body.get("model"), str):
            return body
    raise _Refused("the body must be a JSON object that names a model, and not be compressed")
