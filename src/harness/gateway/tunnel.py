"""A proxy to one vendor's hosts and no other, for a program that holds its own login."""

import asyncio
import base64
import hmac
import socket
import threading
import urllib.request
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from urllib.parse import unquote, urlsplit

from harness.background import in_background
from harness.gateway.forwarding import is_loopback
from harness.sandbox._inside.relay import splice

USER = "playfield"
_SECONDS_TO_CONNECT = 20
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class Tunnel:
    def __init__(self, hosts: Collection[str], token: str, record: Callable[..., None]) -> None:
        """A host is `name`, for port 443, or `name:port`."""
        self._hosts = {host.lower() if ":" in host else f"{host.lower()}:443" for host in hosts}
        self._credentials, self._record = _basic(USER, token).encode(), record
        self._refused: set[str] = set()

    @contextmanager
    def serving(self, listener: socket.socket) -> Iterator[None]:
        async def serve(done: threading.Event) -> None:
            server = await asyncio.start_server(self._connect, sock=listener.dup())
            await asyncio.to_thread(done.wait)
            server.close()

        listener.listen()
        with in_background("tunnel", lambda done: asyncio.run(serve(done))):
            yield

    async def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
            first, *headers = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
            method, target, *_ = [*first.split(" "), ""]
            given = next((line[20:] for line in headers if line.lower().startswith("proxy-authorization:")), "")
            if not hmac.compare_digest(given.strip().encode(), self._credentials):
                _answer(writer, "407 Proxy Authentication Required\r\nProxy-Authenticate: Basic")
            elif method != "CONNECT" or target.lower() not in self._hosts:
                if (shown := target[:200]) not in self._refused and len(self._refused) < 100:
                    self._refused.add(shown)
                    self._record("refusal", message=f"{shown} is not among agent.login_hosts")
                _answer(writer, "403 Forbidden")
            else:
                await _join(reader, writer, target)


async def _join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, target: str) -> None:
    try:
        far = await asyncio.wait_for(_open(target), _SECONDS_TO_CONNECT)
    except (OSError, EOFError):
        _answer(writer, "502 Bad Gateway")
    else:
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await splice(reader, writer, *far)


def _answer(writer: asyncio.StreamWriter, status: str) -> None:
    writer.write(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())


async def _open(target: str) -> _Streams:
    """Connect, through the machine's own proxy if it has one."""
    host, _, port = target.rpartition(":")
    own_proxy = urllib.request.getproxies().get("https")
    if not own_proxy or is_loopback(host) or urllib.request.proxy_bypass(host):
        return await asyncio.open_connection(host, int(port))
    proxy = urlsplit(own_proxy if "//" in own_proxy else f"//{own_proxy}")
    reader, writer = await asyncio.open_connection(proxy.hostname, proxy.port or 80)
    head = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.username:
        head.append(f"Proxy-Authorization: {_basic(unquote(proxy.username), unquote(proxy.password or ''))}")
    writer.write("\r\n".join([*head, "", ""]).encode())
    if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] != [b"200"]:
        writer.close()
        raise ConnectionRefusedError
    return reader, writer
