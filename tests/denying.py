"""`denying.py WHAT,... COMMAND...` runs a command as on a locked-down machine. Only its own processes are affected."""

import errno
import os
import sys

from harness.sandbox import bpf
from harness.sandbox._inside import kernel

_NEW_NAMESPACES, _PIDFD_GETFD, _LANDLOCK_CREATE_RULESET = 0x7E020000, 438, 444
RULES = {
    # As Docker's default profile does.
    "namespaces": [
        bpf.on("unshare setns", bpf.fail(errno.EPERM)),
        bpf.on("clone", bpf.argument(0), bpf.when_any(_NEW_NAMESPACES, bpf.fail(errno.EPERM))),
        bpf.on("clone3", bpf.fail(errno.ENOSYS)),
        bpf.when(_PIDFD_GETFD, bpf.fail(errno.EPERM)),
    ],
    "landlock": [bpf.when(_LANDLOCK_CREATE_RULESET, bpf.fail(errno.ENOSYS))],
    # The call that would confine reports success, and does nothing.
    "enforcement": [bpf.when(_LANDLOCK_CREATE_RULESET + 2, bpf.fail(0))],
}

if __name__ == "__main__":
    kernel.drop_privileges()
    rules = [rule for name in sys.argv[1].split(",") for rule in RULES[name]]
    kernel.add_filter(bpf.numbers("seccomp")["seccomp"], bpf.program(*rules))
    os.execvp(sys.argv[2], sys.argv[2:])
