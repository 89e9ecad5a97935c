"""Every benchmark, in the order in which they run. `NAME` is the function `measure` of `bench_NAME.py`."""

from typing import NamedTuple

from harness import Extra

JAX = Extra("jax", ("jax", "flax", "optax", "safetensors"))
TORCH = Extra("torch", ("torch", "transformers", "accelerate", "peft", "safetensors"))
AT_ONCE = 2


class Benchmark(NamedTuple):
    seconds: int
    """Its budget on two slow cores. It is stopped if it takes far longer."""
    extra: Extra | None = None
    on_one_core: bool = False
    """It measures no speed, so it is pinned to a core, and another runs beside it."""
    keeps_runs: bool = False
    """Its runs stay beside the results, as their evidence."""


# The pinned ones come first, longest first, so that both cores finish together.
BENCHMARKS = {
    "sft": Benchmark(830, TORCH, on_one_core=True, keeps_runs=True),
    "recipe": Benchmark(510, TORCH, on_one_core=True, keeps_runs=True),
    "ppo": Benchmark(390, JAX, on_one_core=True, keeps_runs=True),
    "grpo": Benchmark(380, TORCH, on_one_core=True, keeps_runs=True),
    "examples": Benchmark(280, on_one_core=True, keeps_runs=True),
    "mazes": Benchmark(260, JAX, on_one_core=True, keeps_runs=True),
    "hard": Benchmark(260, on_one_core=True, keeps_runs=True),
    "splits": Benchmark(150, on_one_core=True, keeps_runs=True),
    "memory": Benchmark(120, on_one_core=True),
    "scoring": Benchmark(90),
    "simulators": Benchmark(160, Extra("gymnasium", ("gymnasium",))),
    "compiled": Benchmark(25, JAX),
    "load": Benchmark(160),
    "player": Benchmark(130),
    "http": Benchmark(70, Extra("gymnasium", ("gymnasium",))),
    "startup": Benchmark(70),
    "minigrid": Benchmark(45, Extra("minigrid", ("minigrid", "gymnasium"))),
    "jax": Benchmark(55, JAX),
    "generator": Benchmark(15),
    "index": Benchmark(95),
    "cwm": Benchmark(60),
    "audit": Benchmark(70),
    "viewer": Benchmark(45),
    "results": Benchmark(55),
    "looped": Benchmark(200, JAX),
    "imitation": Benchmark(70, JAX),
    "sequence_learners": Benchmark(150, JAX),
}
