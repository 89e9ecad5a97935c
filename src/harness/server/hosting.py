"""Serves an app on a local socket, from a thread."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from harness.errors import InputError
from harness.paths import scratch_folder

_MOST_CONNECTIONS = 256


@contextmanager
def serving(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=1 << 30,  # An agent may think for long between two steps.
        limit_concurrency=_MOST_CONNECTIONS,
    )
    # The app records its own faults, and an agent's bad requests are not for the user's terminal.
    logging.getLogger("uvicorn.error").disabled = True
    server = uvicorn.Server(config)
    listener.listen(_MOST_CONNECTIONS)
    thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = server.force_exit = True
        thread.join()


@contextmanager
def private_socket() -> Iterator[tuple[socket.socket, Path]]:
    with scratch_folder() as folder, socket.socket(socket.AF_UNIX) as listener:
        path = folder / "api.sock"
        listener.bind(str(path))
        path.chmod(0o666)  # The folder keeps other users out; a sandbox is given the socket alone.
        yield listener, path


def listen_on(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise InputError(f"port {port} can't be used ({error}). Choose another with --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply waits for an acknowledgement.
    return listener
