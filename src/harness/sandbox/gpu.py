"""What a sandbox needs in order to use the machine's NVIDIA GPUs."""

import os
from pathlib import Path

DEVICE_FOLDER = Path("/dev")
# Containers get the driver here, and toolkits live here. Elsewhere the driver is in /usr/lib, which every sandbox has.
SOFTWARE_FOLDER = Path("/usr/local")
_DESCRIPTIONS = ("/sys/module/nvidia", "/sys/module/nvidia_uvm", "/sys/bus/pci", "/sys/devices")
_PASSED_ON = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH")


def devices() -> list[Path]:
    """The GPUs and the driver's control devices; none unless there is a GPU."""
    return sorted(DEVICE_FOLDER.glob("nvidia*")) if any(DEVICE_FOLDER.glob("nvidia[0-9]*")) else []


def readable() -> list[Path]:
    """The driver, the toolkit, and what the driver reads about the hardware."""
    software = [SOFTWARE_FOLDER / "nvidia", SOFTWARE_FOLDER / "cuda", *sorted(SOFTWARE_FOLDER.glob("cuda-[0-9]*"))]
    return [path for path in (*software, *map(Path, _DESCRIPTIONS)) if path.exists()]


def mounts() -> list[str]:
    """As arguments of bubblewrap."""
    arguments = [word for device in devices() for word in ("--dev-bind", str(device), f"/dev/{device.name}")]
    return arguments + [str(word) for path in readable() for word in ("--dir", path.parent, "--ro-bind", path, path)]


def environment() -> dict[str, str]:
    """The user's choice of GPUs and libraries holds inside too, and JAX takes no more GPU memory than it uses."""
    chosen = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    # Libraries ask PyTorch for a GPU as they are imported. It must answer without starting CUDA, which can't be forked.
    return chosen | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
