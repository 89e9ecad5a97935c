"""Sees a request through to the provider: meters it, waits outages out, and ends the task when it must."""

import asyncio
import ipaddress
import json
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import httpx

from harness.gateway.dialects import DIALECTS
from harness.gateway.exchange import Begin, Exchange, Write
from harness.gateway.failures import Failure
from harness.gateway.provider import Provider, Usage
from harness.running.budget import Budget

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0
_TRIES_AT_A_NEW_ADDRESS = 3


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def shown_url(url: str) -> str:
    """Without a password or a query, either of which may be a secret."""
    return str(httpx.URL(url).copy_with(userinfo=b"", query=None))


def record_usage(budget: Budget, record: Callable[..., None], usage: Usage, cost: float | None, **fields: Any) -> None:
    budget.spend_tokens(usage.tokens, cost, estimated=fields["estimated"])
    record("usage", **asdict(usage), tokens=usage.tokens, cost_usd=cost, **fields)


class Forwarder:
    """It takes one request at a time."""

    def __init__(self, provider: Provider, budget: Budget, record: Callable[..., None]) -> None:
        self._provider, self._budget, self._record = provider, budget, record
        self._dialect, self._address = DIALECTS[provider.api], shown_url(provider.base_url)
        self._failures, self._outage_seconds, self._wait = 0, 0.0, 0.0
        self._has_succeeded = False
        self._last_failure = "the model had not answered yet"

    async def forward(self, route: str, headers: Mapping[str, str], body: Any, begin: Begin, write: Write) -> bool:
        """Return whether the agent got a whole reply."""
        provider = self._provider
        headers = {**headers, "content-type": "application/json"}
        headers |= self._dialect.authorization(provider.key) if provider.key else {}
        url, content = self._dialect.url(provider.base_url, route), json.dumps(body).encode()
        timeout = httpx.Timeout(provider.stall_seconds, connect=min(10, provider.stall_seconds))
        proxied = not is_loopback(httpx.URL(url).host)
        async with httpx.AsyncClient(timeout=timeout, trust_env=proxied, verify=url.startswith("https:")) as client:
            while self._budget.stop_reason() is None:
                exchange = Exchange(self._dialect(), provider.key, begin, write)
                request = client.build_request("POST", url, headers=headers, content=content)
                failure = await self._try(exchange, client, request, body["model"])
                if failure is None or exchange.is_shown:
                    return failure is None or failure.kind == "request"
        return False

    async def _try(
        self, exchange: Exchange, client: httpx.AsyncClient, request: httpx.Request, model: str
    ) -> Failure | None:
        clock, began = self._budget.clock, None
        try:
            if self._wait:
                with clock.paused():
                    await asyncio.sleep(self._wait)
                self._wait = 0
            began = time.monotonic()
            failure = await exchange.carry_out(client, request)
        except asyncio.CancelledError:
            if self._budget.stop_reason() == "walltime_limit" and (self._failures or not self._has_succeeded):
                clock.refund(time.monotonic() - began if began else 0)
                self._budget.fail("agent_api", f"the agent's time ran out during an outage: {self._last_failure}")
            raise
        finally:
            self._meter(exchange, model, time.monotonic() - began if began else 0)
        if failure is None:
            self._failures, self._outage_seconds, self._has_succeeded = 0, 0.0, True
        elif failure.kind == "request":
            self._record("notice", text=f"The provider turned a request down: {failure.message}")
        else:
            clock.refund(lost := time.monotonic() - began)
            self._judge(failure, lost)
        return failure

    def _meter(self, exchange: Exchange, model: str, seconds: float) -> None:
        for usage, estimated in zip(exchange.usage(), (False, True), strict=True):
            if usage:
                cost = self._provider.price.of(usage)
                fields = {"model": model, "estimated": estimated, "seconds": round(seconds, 3)}
                record_usage(self._budget, self._record, usage, cost, **fields)

    def _judge(self, failure: Failure, seconds_lost: float) -> None:
        provider, fail, said = self._provider, self._budget.fail, failure.message.rstrip(".")
        self._failures, self._last_failure = self._failures + 1, said
        wait = min(_LONGEST_WAIT, _FIRST_WAIT * 2 ** min(20, self._failures - 1)) * random.uniform(0.75, 1)
        wait = max(wait, failure.retry_after or 0)
        self._outage_seconds += seconds_lost + wait
        is_new = not self._has_succeeded
        if failure.kind == "key":
            fail("agent_api", f"{self._address} turned the key down ({said}). {provider.key_advice}")
        elif failure.kind == "quota":
            fail("usage_limit", f"the quota at {self._address} is used up ({said}). Resume when there is more.")
        elif is_new and failure.kind == "address":
            fail("agent_api", f"{self._address} does not serve this ({said}). Check agent.model and agent.base_url.")
        elif is_new and failure.kind == "unreachable" and self._failures >= _TRIES_AT_A_NEW_ADDRESS:
            fail("agent_api", f"{self._address} cannot be reached ({said}). Start it, or check agent.base_url.")
        elif self._outage_seconds > provider.max_outage_seconds:
            lasted = f"for longer than agent.max_outage_seconds={provider.max_outage_seconds:g}"
            reason = "usage_limit" if failure.status == 429 else "agent_api"
            fail(reason, f"{self._address} is failing {lasted} ({said}). Resume when it is back.")
        else:
            self._wait = wait
            self._record("retry", status=failure.status, reason=said, wait_seconds=round(wait, 3))
