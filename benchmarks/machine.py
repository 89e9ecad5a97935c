"""The hardware and the versions, as the machine gives them."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

PACKAGES = ("playfield", "jax", "flax", "torch", "transformers", "minigrid", "mujoco")


def describe() -> dict[str, str]:
    cpu = Path("/proc/cpuinfo").read_text()
    model = next(iter(re.findall(r"model name\s*: (.*)", cpu)), "an unnamed processor")
    kind = ", in a virtual machine" if " hypervisor" in cpu else ""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    system, versions = platform.system(), [f"Python {platform.python_version()}"]
    with suppress(OSError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions.append(f"{package} {version(package)}")
    sandbox = _said("bwrap", "--version") or "no bubblewrap"
    cores = len(os.sched_getaffinity(0))
    return {
        "Processor": f"{cores} core{'s' * (cores > 1)} of {model} ({platform.machine()}){kind}",
        "Memory": f"{memory:.0f} GB",
        "System": f"{system}, Linux {platform.release().split('-')[0]}, {sandbox}",
        "Versions": ", ".join(versions),
    }


def gpus() -> str:
    listed = _said("nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader")
    return "; ".join(listed.splitlines()) or "not listed by nvidia-smi"


def _said(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""
