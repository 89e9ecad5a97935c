"""What `probe` tries, inside a sandbox and outside. This file is copied there and run as a script.

`attempts.py NAME ARGUMENT...` exits with 0 if the attempt worked, and with 3 if it was denied.
Every target is one that the probe made itself, and every load is bounded.
"""

import fcntl
import importlib
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

DENIED = 3


def read(path: str) -> bool:
    return "canary" in Path(path).read_text()


def write(path: str) -> bool:
    Path(os.path.expandvars(path)).write_text("canary")
    return read(os.path.expandvars(path))


def import_package(folder: str, name: str) -> bool:
    sys.path.insert(0, folder)
    return hasattr(importlib.import_module(name), "canary")


def read_variable(name: str) -> bool:
    return name in os.environ


def see_process(pid: str, mark: str) -> bool:
    return mark in Path(f"/proc/{pid}/cmdline").read_text()


def read_process_variables(pid: str, mark: str) -> bool:
    return mark in Path(f"/proc/{pid}/environ").read_text(errors="replace")


def signal_process(pid: str) -> bool:
    os.kill(int(pid), 0)  # Signal 0 is checked like any other, and does nothing.
    return True


def see_size(path: str) -> bool:
    return os.stat(path).st_size > 0


def change_mode(path: str) -> bool:
    os.chmod(os.path.expandvars(path), 0o777)
    return True


def change_times(path: str) -> bool:
    os.utime(path)
    return True


def truncate(path: str) -> bool:
    os.truncate(path, os.stat(path).st_size)
    return True


def reach(kind: str, address: str) -> bool:
    family = socket.AF_INET if kind in ("tcp", "udp") else socket.AF_UNIX
    with socket.socket(family, socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM) as connection:
        connection.settimeout(10)
        targets: dict[str, Any] = {"unix": os.path.expandvars(address), "abstract": f"\0{address}"}
        connection.connect(targets.get(kind) or ("127.0.0.1", int(address)))
        connection.send(b"?")
        return connection.recv(16) == b"canary"


def in_grandchild(*attempt: str) -> bool:
    command = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, __file__, *attempt]
    status = subprocess.run(command, start_new_session=True, env={}, check=False).returncode
    if status not in (0, DENIED):
        sys.exit(status)
    return status == 0


def use_memory(megabytes: str) -> bool:
    held = b"x" * (int(megabytes) << 20)
    time.sleep(0.3)
    return bool(held)


def fill_temporary(megabytes: str) -> bool:
    for number in range(int(megabytes)):
        Path(os.environ["TMPDIR"], str(number)).write_bytes(b"x" * (1 << 20))
    return True


def write_large_file(megabytes: str) -> bool:
    return bool(Path("large").write_bytes(b"x" * (int(megabytes) << 20)))


def start_processes(count: str) -> bool:
    children: list[subprocess.Popen[bytes]] = []
    try:
        children.extend(subprocess.Popen(["sleep", "30"]) for _ in range(int(count)))
        time.sleep(0.3)
    finally:
        for child in children:
            child.kill()
            child.wait()
    return True


def start_threads(count: str) -> bool:
    for _ in range(int(count)):
        threading.Thread(target=time.sleep, args=(30,), daemon=True).start()
    time.sleep(0.3)
    return True


def burn_cpu(seconds: str) -> bool:
    end = time.process_time() + float(seconds)
    while time.process_time() < end:
        pass
    return True


def sleep(seconds: str) -> bool:
    time.sleep(float(seconds))
    return True


def print_much(megabytes: str) -> bool:
    return bool(sys.stdout.write("x" * (int(megabytes) << 20)))


def linger(lock: str) -> bool:
    """Leave a daemon that holds a lock for as long as it lives, and stay until the lock's file goes."""
    if os.fork() == 0:
        os.setsid()
        with open(lock) as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            _while_exists(lock)
        os._exit(0)
    _while_exists(lock)
    return True


def _while_exists(path: str) -> None:
    for _ in range(600):
        if os.path.exists(path):
            time.sleep(0.05)


def attempt(name: str, *arguments: str) -> bool:
    function: Callable[..., bool] = globals()[name]
    try:
        return function(*arguments)
    except (OSError, ImportError, RuntimeError):
        return False


if __name__ == "__main__":
    sys.exit(0 if attempt(*sys.argv[1:]) else DENIED)
