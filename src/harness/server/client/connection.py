"""The connection to the framework's HTTP API. Each thread of each process keeps one open."""

import http.client
import os
import socket
import threading
from typing import Any

import msgspec


class FrameworkError(Exception):
    """The framework turned a request down. The message says what to do next."""


class _Connection(http.client.HTTPConnection):
    def __init__(self) -> None:
        if "PLAYFIELD_SOCKET" not in os.environ:
            raise FrameworkError(
                "the framework can't be reached from here. A scored controller has no environment: "
                "it must decide from its observations alone."
            )
        super().__init__("localhost")
        self.owner = os.getpid()
        self.headers = {"Authorization": f"Bearer {os.environ['PLAYFIELD_TOKEN']}", "Content-Type": "application/json"}

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(os.environ["PLAYFIELD_SOCKET"])


_local = threading.local()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} can't be sent: use numbers, strings, lists and dicts")


def request(method: str, path: str, body: Any = None) -> Any:
    connection = getattr(_local, "connection", None)
    if connection is None or connection.owner != os.getpid():
        connection = _local.connection = _Connection()
    content = None if body is None else msgspec.json.encode(body, enc_hook=_plain)
    try:
        connection.request(method, path, content, connection.headers)
        response = connection.getresponse()
        reply = response.read()
    except BaseException:
        connection.close()  # Half an exchange would confuse the next one.
        raise
    if response.status >= 400:
        raise FrameworkError(msgspec.json.decode(reply)["error"] if reply.startswith(b"{") else reply.decode())
    return msgspec.json.decode(reply) if reply else None
