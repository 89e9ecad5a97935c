"""Tells a provider's failures apart: those to wait out, those that end the task, and the agent's own."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from math import isfinite
from typing import Any, Literal

_QUOTA = re.compile(
    r"insufficient_quota|usage_limit_reached|billing_(hard_limit|error|not_active)|credit balance is too low"
    r"|specified (workspace )?API usage limits|insufficient (credits|balance)",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"authentication_error|invalid_api_key|API_KEY_INVALID|API key not valid")
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|maximum (context|prompt length|model length|number of tokens)"
    r"|(prompt|input) is too long|too many (input )?tokens|model token limit|request.{0,8}too.large",
    re.IGNORECASE,
)
# A limit on tokens a minute is told in much the same words. Waiting mends it, unless one request alone is over it.
_RATE_LIMIT = re.compile(r"rate.?limit|per minute|throttl|please wait|too.many.requests", re.IGNORECASE)
_OVER_THE_RATE_ALONE = "Request too large"
_BAD_REQUEST = re.compile(r"invalid_(request|prompt)|BadRequest")
_LONGEST_MESSAGE = 500

Kind = Literal["outage", "unreachable", "quota", "key", "address", "request"]


@dataclass(frozen=True)
class Failure:
    kind: Kind
    """A `request` is passed on to the agent's program, which may mend it."""
    message: str
    status: int | None = None
    retry_after: float | None = None


def is_too_long(text: str) -> bool:
    return _OVER_THE_RATE_ALONE in text or bool(_TOO_LONG.search(text) and not _RATE_LIMIT.search(text))


def of_status(status: int, headers: Mapping[str, str], body: str) -> Failure:
    kind: Kind
    if status == 402 or _QUOTA.search(body):
        kind = "quota"
    elif status == 401 or _BAD_KEY.search(body):
        kind = "key"
    elif status in (404, 405) or status < 400:
        kind = "address"
    elif status == 429:
        kind = "request" if _OVER_THE_RATE_ALONE in body else "outage"
    elif status in (408, 409, 425) or status >= 500:
        kind = "request" if is_too_long(body) else "outage"
    else:
        kind = "key" if status == 403 else "request"
    return Failure(kind, f"HTTP {status}: {message_in(body)}", status, _retry_after(headers))


def of_event(error: Any) -> Failure:
    """An error in the middle of a stream, whose status was 200."""
    text = json.dumps(error)
    kind: Kind = "request" if is_too_long(text) or _BAD_REQUEST.search(text) else "outage"
    return Failure("quota" if _QUOTA.search(text) else "key" if _BAD_KEY.search(text) else kind, message_in(text))


def message_in(body: str) -> str:
    message: Any = body
    with suppress(ValueError, RecursionError):
        message = json.loads(body)
        while isinstance(message, dict) and (inner := message.get("error") or message.get("message")):
            message = inner
    return " ".join(str(message).split())[:_LONGEST_MESSAGE] or "no message"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    text = headers.get("retry-after", "")
    for read in (float, lambda date: parsedate_to_datetime(date).timestamp() - time.time()):
        with suppress(ValueError):
            if isfinite(seconds := read(text)):
                return max(0.0, seconds)
    return None
