"""Carries out, for a job under Landlock, the calls that neither Landlock nor a filter can judge.

A job can change its memory after we have read it. So a call that names a path or an address never goes on:
we make it ourselves, on what we checked.
"""

import errno
import fcntl
import ipaddress
import os
import socket
import struct
from contextlib import suppress
from typing import Any

from . import kernel, processes

_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTICE = struct.Struct("QIIiIQ6Q")
_GO_ON, _REPLACE = 1, 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _LONGEST_PATH = -100, 0x100, 4096
_SECONDS_TO_CONNECT = 5


def _refusal(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _signed(argument: int) -> int:
    return (argument + (1 << 31)) % (1 << 32) - (1 << 31)


def _memory(pid: int, address: int, size: int) -> bytes:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        try:
            return os.pread(memory.fileno(), size, address)
        except (OSError, OverflowError):
            raise _refusal(errno.EFAULT) from None


class Proxy:
    def __init__(self, ward: dict[str, Any], keeper: int) -> None:
        self._names = {number: name for name, number in ward["calls"].items()}
        self._writable = tuple(f"{folder}/" for folder in ward["writable"])
        self._socket, self._port, self._keeper = ward["socket"], ward["port"], keeper

    def answer(self, listener: int) -> None:
        notice = bytearray(_NOTICE.size)
        with suppress(OSError):  # The caller may have been ended meanwhile.
            fcntl.ioctl(listener, _RECEIVE, notice)
            ticket, pid, _, number, _, _, *arguments = _NOTICE.unpack(notice)
            error = flags = 0
            try:
                match self._names[number]:
                    case "connect":
                        self._connect(listener, ticket, pid, *arguments[:3])
                    case "chmod":
                        self._change_mode(pid, _AT_FDCWD, *arguments[:2])
                    case "fchmod":
                        self._change_mode(pid, arguments[0], 0, arguments[1])
                    case "fchmodat":
                        self._change_mode(pid, *arguments[:3])
                    case "utimensat":
                        self._change_times(pid, *arguments[:4])
                    case name:
                        self._check_signal(name, _signed(arguments[0]))
                        flags = _GO_ON  # Its target is in a register, which can't change.
            except OSError as refused:
                error = refused.errno or errno.EIO
            except (ValueError, LookupError, struct.error):
                error = errno.EINVAL
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", ticket, 0, -error, flags))

    def _connect(self, listener: int, ticket: int, pid: int, descriptor: int, address: int, size: int) -> None:
        family, target = self._destination(_memory(pid, address, min(size, 128)))
        descriptor = _signed(descriptor)
        with open(f"/proc/{pid}/fdinfo/{descriptor}") as facts:
            flags = next(int(line.split()[1], 8) for line in facts if line.startswith("flags:"))
        with socket.socket(family) as connection:
            connection.settimeout(_SECONDS_TO_CONNECT)
            connection.connect(target)
            if family != socket.AF_UNIX:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setblocking(not flags & os.O_NONBLOCK)
            swap = struct.pack("QIIII", ticket, _REPLACE, connection.fileno(), descriptor, flags & os.O_CLOEXEC)
            fcntl.ioctl(listener, _ADD_DESCRIPTOR, swap)

    def _destination(self, address: bytes) -> tuple[int, Any]:
        (family,) = struct.unpack_from("H", address)
        if family == socket.AF_UNIX and os.fsdecode(address[2:].partition(b"\0")[0]) == self._socket:
            return family, self._socket
        if family in (socket.AF_INET, socket.AF_INET6) and int.from_bytes(address[2:4]) == self._port:
            host = address[4:8] if family == socket.AF_INET else ipaddress.IPv6Address(address[8:24]).ipv4_mapped
            if host and str(ipaddress.IPv4Address(host)) == "127.0.0.1":
                return family, ("127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1", self._port)
        raise _refusal(errno.EACCES)

    def _change_mode(self, pid: int, folder: int, path: int, mode: int) -> None:
        target = self._own_file(pid, folder, path, follow=True)
        try:
            os.chmod(f"/proc/self/fd/{target}", mode & 0o1777)
        finally:
            os.close(target)

    def _change_times(self, pid: int, folder: int, path: int, times: int, flags: int) -> None:
        given = _memory(pid, times, 32).ljust(32, b"\0") if times else None
        target = self._own_file(pid, folder, path, follow=not flags & _AT_SYMLINK_NOFOLLOW)
        try:
            kernel.checked(kernel.libc().utimensat(_AT_FDCWD, f"/proc/self/fd/{target}".encode(), given, 0))
        finally:
            os.close(target)

    def _own_file(self, pid: int, folder: int, path: int, *, follow: bool) -> int:
        """Open what the job means, if it lies where the job may write."""
        name = os.fsdecode(_memory(pid, path, _LONGEST_PATH).partition(b"\0")[0]) if path else ""
        start = f"/proc/{pid}/cwd" if _signed(folder) == _AT_FDCWD else f"/proc/{pid}/fd/{_signed(folder)}"
        if name.startswith("/proc/self/"):
            name = name.replace("self", str(pid), 1)
        flags = os.O_PATH | (os.O_NOFOLLOW if name and not follow else 0)
        target = os.open(os.path.join(start, name) if name else start, flags)
        if not (os.readlink(f"/proc/self/fd/{target}") + "/").startswith(self._writable):
            os.close(target)
            raise _refusal(errno.EPERM)
        return target

    def _check_signal(self, call: str, target: int) -> None:
        """Where Landlock can't scope signals. A job has its own session, so its groups hold nobody else."""
        if call == "kill" and target == 0:
            return
        if call == "kill" and target < -1:
            members = [pid for pid, fields in processes.descendants().items() if int(fields[2]) == -target]
            if not members:
                raise _refusal(errno.ESRCH)
            if -target != os.getpgrp():
                return
        if target > 0 and not os.path.exists(f"/proc/{target}"):
            raise _refusal(errno.ESRCH)
        if target <= 0 or not processes.is_below(target, self._keeper):
            raise _refusal(errno.EPERM)
