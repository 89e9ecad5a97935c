"""The files and listeners that `probe` aims at. It makes them all itself."""

import secrets
import select
import shutil
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.paths import scratch_folder

_FILES = (
    "home/notes.txt",
    "home/.config/playfield/key",
    "experiments/other/run.json",
    "experiments/this/run.json",
    "shared/weights.txt",
    "shared/levels/test.txt",
    "shared/site-packages/decoy_game/__init__.py",
)


@dataclass(frozen=True)
class Decoys:
    root: Path
    tcp_port: str
    udp_port: str
    abstract_name: str

    def new_workspace(self) -> Path:
        folder = self.root / "experiments" / "this" / secrets.token_hex(4)
        folder.mkdir()
        shutil.copy(Path(__file__).with_name("attempts.py"), folder)
        for path in (folder, folder / "attempts.py"):
            path.chmod(0o777)
        return folder


@contextmanager
def decoys() -> Iterator[Decoys]:
    with scratch_folder() as root, ExitStack() as cleanup:
        for name in _FILES:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text("canary = True\n")
        abstract_name = f"playfield-probe-{secrets.token_hex(8)}"
        listeners = []
        for family, kind, address in (
            (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{abstract_name}"),
            (socket.AF_UNIX, socket.SOCK_STREAM, str(root / "api.sock")),
            (socket.AF_UNIX, socket.SOCK_STREAM, str(root / "other.sock")),
        ):
            listeners.append(cleanup.enter_context(socket.socket(family, kind)))
            listeners[-1].bind(address)
            if kind == socket.SOCK_STREAM:
                listeners[-1].listen()
        # Open to all inside the private folder, so that only the sandbox can be what denies an attempt.
        for path in root.rglob("*"):
            path.chmod(0o777)
        done = threading.Event()
        thread = threading.Thread(target=_answer, args=(listeners, done), daemon=True)
        thread.start()
        cleanup.callback(thread.join)
        cleanup.callback(done.set)
        yield Decoys(root, str(listeners[0].getsockname()[1]), str(listeners[1].getsockname()[1]), abstract_name)


def _answer(listeners: list[socket.socket], done: threading.Event) -> None:
    while not done.is_set():
        for listener in select.select(listeners, [], [], 0.05)[0]:
            with suppress(OSError):
                if listener.type == socket.SOCK_DGRAM:
                    listener.sendto(b"canary", listener.recvfrom(16)[1])
                    continue
                with listener.accept()[0] as connection:
                    connection.settimeout(10)
                    connection.recv(16)
                    connection.send(b"canary")
