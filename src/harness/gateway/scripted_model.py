"""A model server on loopback that follows a script. It speaks all three APIs, and costs nothing."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from harness.gateway import scripted_replies
from harness.gateway.provider import Usage
from harness.gateway.scripted_replies import Document, Reply

_WRITERS = {"messages": scripted_replies.messages, "responses": scripted_replies.responses}


@dataclass(frozen=True)
class Say:
    """A reply. One without commands ends the agent's turn."""

    text: str = "Done."
    commands: Sequence[str] = ()


@dataclass
class Call:
    """One request, and the means to answer it."""

    handler: BaseHTTPRequestHandler
    body: Document
    reply: Callable[[Say], Reply] = field(repr=False)

    def write(self, reply: Reply) -> tuple[Document, list[Document]]:
        api = self.handler.path.partition("?")[0].rpartition("/")[2]
        return _WRITERS.get(api, scripted_replies.chat)(reply)

    def send_json(self, document: Any, status: int = 200, headers: dict[str, str] | None = None) -> None:
        content = json.dumps(document).encode()
        self._begin(status, {"content-type": "application/json", "content-length": str(len(content))} | (headers or {}))
        self.handler.wfile.write(content)

    def send_events(self, events: Iterable[Document], *, whole: bool = True) -> None:
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in events:
            self._chunk((f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n")
        if whole:
            if "chat" in self.handler.path:
                self._chunk("data: [DONE]\n\n")
            self._chunk("")

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.handler.send_response(status)
        for name, value in (headers | {"connection": "close"}).items():
            self.handler.send_header(name, value)
        self.handler.end_headers()

    def _chunk(self, text: str) -> None:
        self.handler.wfile.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))


Step = Say | Callable[[Call], None]


class ScriptedModel:
    """Each request gets the next step; after the last, every reply ends the turn."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps, self._lock = iter(steps), threading.Lock()
        self.calls: list[Call] = []
        self.tokens = 0
        """All that it has reported."""
        model = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                with suppress(OSError):  # The agent may have been killed.
                    model.answer(self, self.rfile.read(int(self.headers.get("content-length", 0))))

            def log_message(self, *_: Any) -> None:
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.server.shutdown()
        self.server.server_close()

    def answer(self, handler: BaseHTTPRequestHandler, content: bytes) -> None:
        body = json.loads(content)
        with self._lock:
            number, step = len(self.calls), next(self._steps, Say())
            self.calls.append(call := Call(handler, body, lambda say: _reply(say, number, body)))
        if isinstance(step, Say):
            reply = call.reply(step)
            self.tokens += reply.usage.tokens
            whole, events = call.write(reply)
            call.send_events(events) if body.get("stream") else call.send_json(whole)
        else:
            step(call)


def _reply(say: Say, number: int, request: Document) -> Reply:
    usage = Usage(100 + number, 40, 0, 20 + number, 5)
    reasoning, tools = f"This is step {number} of a script.", set(_tool_names(request))
    return Reply(f"{id(request):x}_{number}", request["model"], usage, reasoning, say.text, [*say.commands], tools)


def _tool_names(value: Any, is_tool: bool = False) -> Iterator[str]:
    if isinstance(value, list):
        for part in value:
            yield from _tool_names(part, is_tool)
    elif isinstance(value, dict):
        yield from [value["name"]] if is_tool and "name" in value else []
        for name in value.keys() & {"input", "tools", "function"}:
            yield from _tool_names(value[name], name != "input")
