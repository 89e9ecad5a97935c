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
from harness.gateway.silence import Silence
from harness.running.budget import Budget

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 60.0
_TRIES_AT_A_NEW_ADDRESS = 3


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def record_usage(budget: Budget, record: Callable[..., None], usage: Usage, cost: float | None, **fields: Any) -> None:
    budget.spend_tokens(usage.tokens, cost, estimated=fields["estimated"])
    record("usage", **asdict(usage), tokens=usage.tokens, cost_usd=cost, **fields)


class Forwarder:
    """It takes one request at a time."""

    def __init__(self, provider: Provider, budget: Budget, record: Callable[..., None]) -> None:
        self._provider, self._budget, self._record = provider, budget, record
        self._dialect, self._address = DIALECTS[provider.api], provider.base_url
        self._failures, self._outage_seconds, self._not_before = 0, 0.0, 0.0
        self._has_succeeded, self._last_failure = False, ""

    async def forward(self, route: str, headers: Mapping[str, str], body: Any, begin: Begin, write: Write) -> bool:
        """Return whether the agent got a whole reply."""
        provider = self._provider
        headers = {**headers, "content-type": "application/json"}
        headers |= self._dialect.authorization(provider.key) if provider.key else {}
        url, content = self._dialect.url(provider.base_url, route), json.dumps(body).encode()
        timeout = httpx.Timeout(provider.stall_seconds, connect=min(10, provider.stall_seconds))
        proxied = not is_loopback(httpx.URL(url).host)
        async with httpx.AsyncClient(timeout=timeout, trust_env=proxied, verify=url.startswith("https:")) as client:
            while True:
                await self._wait()
                silence = Silence(self._budget.clock, provider.stall_seconds)
                exchange = Exchange(self._dialect(route), provider.key, begin, write, silence.restart)
                request = client.build_request("POST", url, headers=headers, content=content)
                failure = await self._try(exchange, client, request, body["model"], silence)
                if failure is None or exchange.is_shown:
                    return failure is None or failure.kind == "request"
                if not self._budget.may_ask_the_model():  # A try that fails can be paid for too.
                    return False

    async def _wait(self) -> None:
        """A program that loses patience and asks again does not begin the wait anew."""
        if (seconds := self._not_before - time.monotonic()) > 0:
            try:
                with self._budget.clock.paused():
                    await asyncio.sleep(seconds)
            except asyncio.CancelledError:
                self._fail_if_out_of_time()
                raise

    async def _try(
        self, exchange: Exchange, client: httpx.AsyncClient, request: httpx.Request, model: str, silence: Silence
    ) -> Failure | None:
        clock = self._budget.clock
        began, charged_before, is_lost = time.monotonic(), clock.seconds, False
        try:
            failure = await exchange.carry_out(client, request)
            is_lost = failure is not None and failure.kind != "request"
        except asyncio.CancelledError:
            if self._failures or not self._has_succeeded or silence.is_long:
                is_lost = self._fail_if_out_of_time()
            raise
        finally:
            clock.refund((clock.seconds - charged_before) * is_lost)
            silence.end(is_charged=not is_lost)
            self._meter(exchange, model, time.monotonic() - began)
        if failure is None:
            self._failures, self._outage_seconds, self._has_succeeded = 0, 0.0, True
        elif is_lost:
            self._judge(failure, time.monotonic() - began)
        else:
            self._record("notice", text=f"The provider turned a request down: {failure.message}")
        return failure

    def _fail_if_out_of_time(self) -> bool:
        if is_out := self._budget.stop_reason() == "walltime_limit":
            cause = self._last_failure if self._failures else "the model had not answered yet"
            self._budget.fail("agent_api", f"the agent's time ran out during an outage: {cause}")
        return is_out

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
        elif not self._budget.fail_if_spent_by_an_outage():
            self._not_before = time.monotonic() + wait
            self._record("retry", status=failure.status, reason=said, wait_seconds=round(wait, 3))
