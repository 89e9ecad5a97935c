"""The system calls that a sandbox denies."""

import errno
import socket

from harness.sandbox.bpf import ALLOW, ASK, argument, fail, on, program, when, when_any

SIGNALS_SCOPED_FROM_ABI = 6
ASKED = "connect chmod fchmod fchmodat utimensat"
SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo"

_CLONE_NEWUSER, _AF_NETLINK, _MSG_FASTOPEN, _SOCKET_TYPE = 0x10000000, 16, 0x20000000, 0xF
_ACCESS_MODE, _O_TRUNC, _CREATES, _SET_ID = 3, 0o1000, 0o100 | 0o20000000, 0o6000
_F_SETOWN, _F_SETOWN_EX, _PR_SET_DUMPABLE, _NEW_LISTENER = 8, 15, 4, 8
_F_SET_RW_HINT, _IOCTL_FAMILY = 1036, 0xFF00
# These type at a terminal, or aim SIGIO at a process.
_IOCTLS = {"TIOCSTI": 0x5412, "FIOSETOWN": 0x8901, "SIOCSPGRP": 0x8902}
# Landlock checks none of a file system's own requests, and many alter what is open for reading only: they set a
# file's flags or version, or make a subvolume or a snapshot in a folder.
_FILE_SYSTEM_IOCTLS = {
    "ext4, Lustre and all": ord("f"),
    "versions": ord("v"),
    "XFS": ord("X"),
    "FAT": ord("r"),
    "Btrfs": 0x94,
    "Ceph": 0x97,
    "bcachefs": 0xBC,
    "F2FS": 0xF5,
}
_DENY, _ABSENT, _NO_SOCKET, _PRETEND = fail(errno.EPERM), fail(errno.ENOSYS), fail(errno.EACCES), fail(0)


def for_every_sandbox(*, ip_sockets: bool) -> bytes:
    """Closes what namespaces leave open: memory that the watchdog can't see, state that outlives an episode, ways
    to alter the keeper, and sockets that no namespace scopes."""
    families = [socket.AF_UNIX, *([socket.AF_INET, socket.AF_INET6, _AF_NETLINK] if ip_sockets else [])]
    return program(
        on("shmget semget msgget mq_open add_key request_key keyctl", _DENY),
        on("ptrace process_vm_readv process_vm_writev", _DENY),
        on("setpriority ioprio_set sched_setparam sched_setscheduler sched_setattr", _DENY),
        on("unshare setns bpf perf_event_open userfaultfd syslog", _DENY),
        # Programs fall back to an older call, or to a file, when told that these do not exist.
        on("clone3 io_uring_setup memfd_create memfd_secret", _ABSENT),
        on("setxattr lsetxattr fsetxattr setxattrat", fail(errno.EOPNOTSUPP)),
        on("fcntl", argument(1), when(_F_SET_RW_HINT, _DENY)),  # It stays with a file, even on a read-only mount.
        on("prlimit64 sched_setaffinity", argument(0), when(0, ALLOW), _DENY),
        on("clone", argument(0), when_any(_CLONE_NEWUSER, _DENY)),
        on("socket", argument(0), *(when(family, ALLOW) for family in families), _NO_SOCKET),
    )


def without_namespaces(abi: int, *, sockets: bool, listens: bool) -> bytes:
    """Closes what Landlock leaves open besides. The network is shut by this alone, whatever the ABI.

    A socket that can only be a stream, and can neither listen nor connect by itself, leads where the warden lets it.
    """
    streams = (argument(1, _SOCKET_TYPE), when(socket.SOCK_STREAM, ALLOW), when(socket.SOCK_SEQPACKET, ALLOW))
    tcp = (argument(1, _SOCKET_TYPE), when(socket.SOCK_STREAM, argument(2), when(0, ALLOW), when(6, ALLOW)), _NO_SOCKET)
    by_family = (argument(0), when(socket.AF_UNIX, *streams, _NO_SOCKET), when(_AF_NETLINK, _NO_SOCKET), *tcp)
    requests = (when(request, _DENY) for request in _IOCTLS.values())
    families = (when(family << 8, fail(errno.ENOTTY)) for family in _FILE_SYSTEM_IOCTLS.values())
    aims_signals = (argument(1), when(_F_SETOWN, _DENY), when(_F_SETOWN_EX, _DENY))
    return program(
        on("socket", *(by_family if sockets else [_NO_SOCKET])),
        on("socketpair", argument(0), when(socket.AF_UNIX, *streams), _NO_SOCKET),
        b"" if listens else on("bind listen", _NO_SOCKET),
        on("sendto sendmmsg", argument(3), when_any(_MSG_FASTOPEN, _NO_SOCKET)),  # It connects.
        on("sendmsg", argument(2), when_any(_MSG_FASTOPEN, _NO_SOCKET)),
        # Others' System V objects can be reached by guessing their numbers.
        on("shmat shmctl semop semtimedop semctl msgsnd msgrcv msgctl mq_unlink fanotify_init", _DENY),
        on("removexattr lremovexattr fremovexattr removexattrat file_setattr", fail(errno.EOPNOTSUPP)),
        on("openat2 fchmodat2 utime utimes futimesat", _ABSENT),
        on("chown lchown fchown fchownat", _PRETEND),
        on("ioctl", argument(1), *requests, argument(1, _IOCTL_FAMILY), *families),
        on("open", *_opening(1)),
        on("openat", *_opening(2)),
        on("creat mknod", argument(1), when_any(_SET_ID, _DENY)),
        on("mknodat", argument(2), when_any(_SET_ID, _DENY)),
        on("truncate", _DENY) if abi < 3 else b"",
        on("fcntl", *aims_signals) + on("pidfd_send_signal", _ABSENT) if abi < SIGNALS_SCOPED_FROM_ABI else b"",
    )


def _opening(flags: int) -> tuple[bytes, ...]:
    return (
        argument(flags, _ACCESS_MODE),
        when(_ACCESS_MODE, _DENY),  # Neither reading nor writing, so Landlock would not check it.
        argument(flags, _ACCESS_MODE | _O_TRUNC),
        when(_O_TRUNC, _DENY),  # Before ABI 3 it would empty a file that may only be read.
        argument(flags),
        when_any(_CREATES, argument(flags + 1), when_any(_SET_ID, _DENY)),  # The sandbox's user may be root.
    )


def for_a_warded_job(abi: int) -> bytes:
    """Hands the calls that name a path, an address or a process to the warden."""
    return program(
        on(ASKED, ASK),
        on(SIGNALS, ASK) if abi < SIGNALS_SCOPED_FROM_ABI else b"",
        on("prctl", argument(0), when(_PR_SET_DUMPABLE, _PRETEND)),  # The warden must be able to read its arguments.
        on("seccomp", argument(1), when_any(_NEW_LISTENER, _DENY)),
    )
