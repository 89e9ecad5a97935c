"""Lines of JSON between the harness and a trainer's process."""

import select
import socket
from typing import Any

import msgspec


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not plain data")


class Channel:
    """One side speaks and then waits for the answer, so at most one line is ever under way."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._lines = connection, connection.makefile("rb")

    def send(self, message: Any) -> None:
        self._connection.sendall(msgspec.json.encode(message, enc_hook=_plain) + b"\n")

    def is_ready(self, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._connection, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def receive(self) -> Any:
        line = self._lines.readline()
        if not line.endswith(b"\n"):
            raise ConnectionResetError("the other side has gone")
        return msgspec.json.decode(line)

    def call(self, name: str, /, **arguments: Any) -> Any:
        self.send([name, arguments])
        return self.receive()

    def close(self) -> None:
        self._lines.close()
        self._connection.close()
