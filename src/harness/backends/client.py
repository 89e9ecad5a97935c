"""Asks the gateway from trusted code, for an agent whose loop is ours."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from harness.backends.link import open_gateway
from harness.errors import ProviderError
from harness.gateway import failures
from harness.gateway.dialects import DIALECTS
from harness.gateway.provider import Provider
from harness.running.session import Session, Stopped, workplace_of


class RequestRefused(ProviderError):
    """The provider turned a request down for what it holds. The agent may mend it."""

    def __init__(self, said: str) -> None:
        super().__init__(f"the provider turned the request down: {failures.message_in(said)}")
        self.is_too_long = failures.is_too_long(said)


class ModelClient:
    def __init__(self, session: Session, provider: Provider) -> None:
        import httpx  # Slow to import.

        self._link = link = open_gateway(workplace_of(session), provider, for_the_sandbox=False)
        self._budget, self._dialect = workplace_of(session).task.budget, DIALECTS[provider.api]
        transport = httpx.HTTPTransport(uds=link.socket_path, verify=False)
        headers = {"authorization": f"Bearer {link.token}", "user-agent": "playfield"}
        self._http = httpx.Client(transport=transport, headers=headers, timeout=None)
        self._cut_off = httpx.TransportError

    def ask(self, request: dict[str, Any]) -> list[dict[str, Any]]:
        """The events of one whole reply, or its one document. If the task ends meanwhile, so does the turn."""
        url, content = f"{self._link.url}/v1{self._dialect.routes[0]}", json.dumps(request)
        while self._budget.may_ask_the_model():
            # A reply that was cut off is asked for again. The gateway spaces the tries, and ends them.
            with suppress(self._cut_off):
                response = self._http.post(url, content=content)
                if self._budget.stop_reason():
                    break
                if not response.is_success:
                    raise RequestRefused(response.text)
                documents = list(_documents(response.content))
                if errors := [error for one in documents if (error := self._dialect().error_in(one))]:
                    raise RequestRefused(json.dumps(errors[0]))
                return documents
        raise Stopped

    def close(self) -> None:
        self._http.close()


def _documents(content: bytes) -> Iterator[dict[str, Any]]:
    is_whole = content.lstrip().startswith(b"{")
    for data in [content] if is_whole else (line[5:] for line in content.splitlines() if line.startswith(b"data:")):
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(data), dict):
                yield document
