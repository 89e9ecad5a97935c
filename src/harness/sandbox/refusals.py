"""The known reasons why a sandbox does not start, each with its fix."""

import sys
from pathlib import Path

INSTALL_BUBBLEWRAP = "Install it with: sudo apt-get install bubblewrap"

_APPARMOR_PROFILE = (
    "echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' "
    "| sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"
)
_CONTAINER_FLAGS = (
    "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
)
_NAMESPACE_COMPLAINTS = ("namespace", "uid map", "RTM_NEW", "make / slave", "pivot_root")


def explain_system(system: str) -> str:
    """`system` is as `platform.system` gives it."""
    name, linux = {
        "Darwin": ("macOS", "a Linux virtual machine (Lima, UTM) or container (Docker Desktop, OrbStack)"),
        "Windows": ("Windows", "WSL 2 (`wsl --install`), with the checkout in its own file system"),
    }.get(system, (system, "a Linux virtual machine"))
    return (
        f"{name} has no sandbox yet, so nothing can be run or scored here. Use {linux}. "
        "`viz`, `report`, `verify` and `audit` need no sandbox."
    )


def explain_refusal(complaint: str, sysctls: Path = Path("/proc/sys")) -> str:
    def is_set(name: str, value: str) -> bool:
        try:
            return (sysctls / name.replace(".", "/")).read_text().strip() == value
        except OSError:
            return False

    about_namespaces = any(words in complaint for words in _NAMESPACE_COMPLAINTS)
    if "mount proc" in complaint:
        fix = (
            "A container hides parts of /proc, so a fresh one can't be mounted. Start it with "
            "--security-opt systempaths=unconfined (Docker) or --security-opt unmask=ALL (Podman)."
        )
    elif about_namespaces and (is_set("user.max_user_namespaces", "0") or "ENOSPC" in complaint):
        fix = "User namespaces are off or used up. Run: sudo sysctl -w user.max_user_namespaces=15000"
    elif about_namespaces and is_set("kernel.apparmor_restrict_unprivileged_userns", "1"):
        fix = f"AppArmor denies bubblewrap a user namespace, as on Ubuntu 24.04. Run: {_APPARMOR_PROFILE}"
    elif about_namespaces and is_set("kernel.unprivileged_userns_clone", "0"):
        fix = "User namespaces are for root only. Run: sudo sysctl -w kernel.unprivileged_userns_clone=1"
    elif about_namespaces:
        fix = f"Namespaces are denied here. In Docker, run as an ordinary user with {_CONTAINER_FLAGS}."
    elif "Unknown option" in complaint:
        fix = "This bubblewrap is too old. Install version 0.5 or later."
    elif "setpriv: No such file" in complaint:
        fix = "Under root the sandbox needs setpriv. Run: apt-get install util-linux"
    elif any(words in complaint for words in ("Permission denied", "No module named", "init_fs_encoding")):
        folders = " ".join(sorted({sys.prefix, sys.base_prefix}))
        fix = f"Under root the sandbox runs as another user, who must read Python. Run: chmod -R o+rX {folders}"
    else:
        fix = "Run `playfield doctor`."
    return f"{complaint.rstrip('.')}. {fix}"
