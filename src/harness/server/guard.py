"""Turns away requests without the token, or with too large a body, before anything parses them."""

import hmac

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from harness.sandbox.sandbox import TOKEN_VARIABLE

LARGEST_BODY = 1 << 20


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._expected = app, f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not hmac.compare_digest(dict(scope["headers"]).get(b"authorization", b""), self._expected):
            error = f"the token is missing or wrong. Send the header `Authorization: Bearer ${TOKEN_VARIABLE}`."
            return await JSONResponse({"error": error}, 401)(scope, receive, send)
        size = 0

        async def receive_capped() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > LARGEST_BODY:
                raise HTTPException(413, f"the body is over {LARGEST_BODY >> 20} MB. Send less in one request.")
            return message

        return await self._app(scope, receive_capped, send)
