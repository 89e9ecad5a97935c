"""A trainer in JAX, as the harness sees it."""

import os
from collections.abc import Mapping
from typing import TypeVar

from harness import Extra, Trainer, TrainerSettings

S = TypeVar("S", bound=TrainerSettings)


class JaxTrainer(Trainer[S]):
    extra = Extra("jax", ("jax", "flax", "optax", "safetensors"))
    gpu_counter = (
        "import os; os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] = 'false'\n"
        "import jax; print(sum(device.platform == 'gpu' for device in jax.devices()))"
    )

    @classmethod
    def environment(cls, settings: S) -> Mapping[str, str]:
        if settings.device == "cpu":
            return {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(settings.devices or 1)}
        # Taken as it is needed, so that tasks can share a GPU. The user's own choice stands.
        return {"XLA_PYTHON_CLIENT_PREALLOCATE": os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "false")}
