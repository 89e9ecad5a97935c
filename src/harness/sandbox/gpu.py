"""What a sandbox needs in order to use the machine's NVIDIA GPUs."""

import os
from pathlib import Path

DEVICE_FOLDER = Path("/dev")
# The driver's library reads these. Its own files are under /usr, which every sandbox has.
DESCRIPTIONS = ("/sys/module/nvidia", "/sys/module/nvidia_uvm", "/sys/bus/pci", "/sys/devices")
_CHOICE = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


def devices() -> list[Path]:
    """The GPUs and the driver's control devices; none unless there is a GPU."""
    return sorted(DEVICE_FOLDER.glob("nvidia*")) if any(DEVICE_FOLDER.glob("nvidia[0-9]*")) else []


def mounts() -> list[str]:
    """As arguments of bubblewrap."""
    arguments = [word for device in devices() for word in ("--dev-bind", str(device), f"/dev/{device.name}")]
    return arguments + [word for path in DESCRIPTIONS for word in ("--ro-bind-try", path, path)]


def environment() -> dict[str, str]:
    """A scheduler's choice of GPUs holds inside too, and JAX takes no more of their memory than it uses."""
    chosen = {name: os.environ[name] for name in _CHOICE if name in os.environ}
    return chosen | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
