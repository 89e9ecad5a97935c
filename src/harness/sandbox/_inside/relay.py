"""Joins a loopback port to a Unix socket, for programs that reach their model over TCP only.

It runs in the keeper, which no process of the sandbox can kill: agents are fond of `pkill python`.
"""

import asyncio
import socket
import threading
from contextlib import closing, suppress


class Relay:
    def __init__(self, port: int, path: str) -> None:
        self._listener, self._path = socket.create_server(("127.0.0.1", port)), path

    def start(self) -> None:
        threading.Thread(target=asyncio.run, args=(self._serve(),), daemon=True).start()

    async def _serve(self) -> None:
        await (await asyncio.start_server(self._connect, sock=self._listener)).serve_forever()

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            await splice(reader, writer, *await asyncio.open_unix_connection(self._path))


async def splice(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    far_reader: asyncio.StreamReader,
    far_writer: asyncio.StreamWriter,
) -> None:
    """Copy both ways until either side hangs up."""

    async def copy(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        with closing(target), suppress(OSError):
            while data := await source.read(1 << 16):
                target.write(data)
                await target.drain()

    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
