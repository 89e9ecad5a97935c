"""The system calls that a sandbox denies, as a BPF program for bubblewrap's `--seccomp`.

Namespaces do the confining. This filter closes what they leave open: memory that the watchdog can't
see, state that outlives an episode, ways to alter the keeper, and sockets that no namespace scopes.
"""

import errno
import platform
import socket
import struct

from harness.errors import SandboxError

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

# Each call's number on x86-64 and on AArch64.
_Calls = dict[str, tuple[int, int]]
_DENIED: _Calls = {
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "setpriority": (141, 140),
    "ioprio_set": (251, 30),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "sched_setattr": (314, 274),
    "unshare": (272, 97),
    "setns": (308, 268),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
}
# Programs fall back to an older call, or to a file, when told that these do not exist.
_ABSENT: _Calls = {
    "clone3": (435, 435),
    "io_uring_setup": (425, 425),
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
}
_UNSUPPORTED: _Calls = {
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
}
_ON_ITSELF_ONLY: _Calls = {"prlimit64": (302, 261), "sched_setaffinity": (203, 122)}
_CLONE, _SOCKET = (56, 220), (41, 198)
_CLONE_NEWUSER, _X32_CALLS = 0x10000000, 0x40000000
_AF_NETLINK = 16

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _FIRST_ARGUMENT_AT = 0, 4, 16


def _op(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


_ALLOW = _op(_RETURN, 0x7FFF0000)


def _fail(error: int) -> bytes:
    return _op(_RETURN, 0x00050000 | error)


def _when(value: int, *body: bytes) -> bytes:
    program = b"".join(body)
    return _op(_IF_EQUAL, value, 0, len(program) // 8) + program


def program(*, loopback: bool) -> bytes:
    """`loopback` allows IP sockets, which reach only the sandbox's own network namespace."""
    if platform.machine() not in _ARCHITECTURES:
        raise SandboxError(f"the sandbox supports x86-64 and AArch64, not {platform.machine()}. Use sandbox=false.")
    column, architecture = _ARCHITECTURES[platform.machine()]
    families = [socket.AF_UNIX, *([socket.AF_INET, socket.AF_INET6, _AF_NETLINK] if loopback else [])]
    argument = _op(_LOAD, _FIRST_ARGUMENT_AT)
    parts = [
        # Another calling convention has other numbers, and would pass every test below.
        _op(_LOAD, _ARCHITECTURE_AT),
        _op(_IF_EQUAL, architecture, 1, 0),
        _fail(errno.ENOSYS),
        _op(_LOAD, _NUMBER_AT),
        _op(_IF_AT_LEAST, _X32_CALLS, 0, 1),
        _fail(errno.ENOSYS),
    ]
    for calls, error in ((_DENIED, errno.EPERM), (_ABSENT, errno.ENOSYS), (_UNSUPPORTED, errno.EOPNOTSUPP)):
        parts += [_when(numbers[column], _fail(error)) for numbers in calls.values()]
    for numbers in _ON_ITSELF_ONLY.values():
        parts.append(_when(numbers[column], argument, _when(0, _ALLOW), _fail(errno.EPERM)))
    parts.append(_when(_CLONE[column], argument, _op(_IF_ANY_BIT, _CLONE_NEWUSER, 0, 1), _fail(errno.EPERM), _ALLOW))
    parts.append(_when(_SOCKET[column], argument, *(_when(one, _ALLOW) for one in families), _fail(errno.EACCES)))
    return b"".join([*parts, _ALLOW])
