"""Writes seccomp programs: the numbers of system calls, and tests on their arguments."""

import errno
import platform
import struct

from harness.errors import SandboxError

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
# NAME:NUMBER ON X86-64:NUMBER ON AARCH64. The latter lacks the older calls.
_TABLE = """
    add_key:248:217 bind:49:200 bpf:321:280 chmod:90: chown:92: clone:56:220 clone3:435:435 connect:42:203 creat:85:
    fanotify_init:300:262 fchmod:91:52 fchmodat:268:53 fchmodat2:452:452 fchown:93:55 fchownat:260:54 fcntl:72:25
    file_setattr:469:469 fremovexattr:199:16 fsetxattr:190:7 futimesat:261: io_uring_setup:425:425 ioctl:16:29
    ioprio_set:251:30 keyctl:250:219 kill:62:129 lchown:94: listen:50:201 lremovexattr:198:15 lsetxattr:189:6
    memfd_create:319:279 memfd_secret:447:447 mknod:133: mknodat:259:33 mq_open:240:180 mq_unlink:241:181
    msgctl:71:187 msgget:68:186 msgrcv:70:188 msgsnd:69:189 open:2: openat:257:56 openat2:437:437
    perf_event_open:298:241 pidfd_send_signal:424:424 prctl:157:167 prlimit64:302:261 process_vm_readv:310:270
    process_vm_writev:311:271 ptrace:101:117 removexattr:197:14 removexattrat:466:466 request_key:249:218
    rt_sigqueueinfo:129:138 rt_tgsigqueueinfo:297:240 sched_setaffinity:203:122 sched_setattr:314:274
    sched_setparam:142:118 sched_setscheduler:144:119 seccomp:317:277 semctl:66:191 semget:64:190 semop:65:193
    semtimedop:220:192 sendmmsg:307:269 sendmsg:46:211 sendto:44:206 setns:308:268 setpriority:141:140
    setxattr:188:5 setxattrat:463:463 shmat:30:196 shmctl:31:195 shmget:29:194 socket:41:198 socketpair:53:199
    syslog:103:116 tgkill:234:131 tkill:200:130 truncate:76:45 unshare:272:97 userfaultfd:323:282 utime:132:
    utimensat:280:88 utimes:235:
"""
_NUMBERS = {name: numbers for name, *numbers in (entry.split(":") for entry in _TABLE.split())}
_X32_CALLS = 0x40000000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16


def _op(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


ALLOW, ASK = _op(_RETURN, 0x7FFF0000), _op(_RETURN, 0x7FC00000)


def fail(error: int) -> bytes:
    """With 0, the call does nothing and reports success."""
    return _op(_RETURN, 0x00050000 | error)


def argument(index: int, mask: int = 0xFFFFFFFF) -> bytes:
    """Load the low 32 bits of an argument, for the tests that follow."""
    return _op(_LOAD, _ARGUMENTS_AT + 8 * index) + _op(_AND, mask)


def when(value: int, *body: bytes) -> bytes:
    return _op(_IF_EQUAL, value, 0, sum(map(len, body)) // 8) + b"".join(body)


def when_any(bits: int, *body: bytes) -> bytes:
    return _op(_IF_ANY_BIT, bits, 0, sum(map(len, body)) // 8) + b"".join(body)


def _architecture() -> tuple[int, int]:
    if platform.machine() not in _ARCHITECTURES:
        raise SandboxError(f"the sandbox supports x86-64 and AArch64, not {platform.machine()}.")
    return _ARCHITECTURES[platform.machine()]


def numbers(names: str) -> dict[str, int]:
    """Those of these calls that this machine has."""
    column, _ = _architecture()
    return {name: int(_NUMBERS[name][column]) for name in names.split() if _NUMBERS[name][column]}


def on(names: str, *body: bytes) -> bytes:
    """What these calls meet. One that `body` does not decide is allowed."""
    return b"".join(when(number, *body, ALLOW) for number in numbers(names).values())


def program(*rules: bytes) -> bytes:
    # Another calling convention has other numbers, and would pass every rule.
    native = _op(_LOAD, _ARCHITECTURE_AT) + _op(_IF_EQUAL, _architecture()[1], 1, 0) + fail(errno.ENOSYS)
    native += _op(_LOAD, _NUMBER_AT) + _op(_IF_AT_LEAST, _X32_CALLS, 0, 1) + fail(errno.ENOSYS)
    return b"".join([native, *rules, ALLOW])
