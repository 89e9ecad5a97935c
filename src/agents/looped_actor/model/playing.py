"""What every exported controller needs: its weights, and the options given at scoring time."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from flax.traverse_util import unflatten_dict
from safetensors.flax import load_file

from .options import HALTING_OPTIONS, checked
from .trunk import LOOPED, Trunk


def load_weights(path: Path) -> Any:
    return unflatten_dict(load_file(path), sep="/")


def read_options(defaults: dict[str, Any]) -> dict[str, Any]:
    """`controller.options`, over the defaults."""
    return defaults | checked(json.loads(os.environ.get("PLAYFIELD_OPTIONS") or "{}"), defaults)


def with_options(trunk: Trunk, options: dict[str, Any]) -> Trunk:
    changes = {name: options[name] for name in HALTING_OPTIONS if name in options}
    if changes and trunk.arm != LOOPED:
        raise ValueError(f"the arm {trunk.arm} does not halt. Leave controller.options.{min(changes)} out.")
    return replace(trunk, halting=replace(trunk.halting, **changes))


def share_the_machine() -> None:
    """Call before JAX's first computation. Several controllers play at once, each with a cap on its threads."""
    os.environ.setdefault("PJRT_NPROC", "1")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
