"""The base of the learners in JAX: their devices, their schedule, and their checkpoints, which hold one pytree."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

from harness import InputError, Json, Learner, TrainingJob

from .schedule import Schedule

T = TypeVar("T")
PyTree = Any

DEVICE_AXIS = "batch"
"""The name of the mesh's one axis, along which batches are divided."""
WEIGHTS_FORMAT, CHECKPOINT_FORMAT = 1, 2
_CHECKPOINT_FILE, _SCHEDULE_FILE = "state.safetensors", "schedule.json"


class JaxLearner(Learner):
    """A learner that trains with data parallelism, and whose whole state is one pytree."""

    state: PyTree
    """All that changes in training: the parameters, the optimiser's state, the episodes under way and random keys."""
    renamed_since_format_1: ClassVar[Sequence[tuple[str, str]]] = ()
    """Regular expressions and their replacements, which in this order bring an old checkpoint's keys up to date."""

    def __init__(self, job: TrainingJob[Any]) -> None:
        self.job, self.key = job, jax.random.key(job.seed % (1 << 32))
        devices = jax.devices()[: job.settings.devices]
        if job.settings.device == "gpu" and devices[0].platform != "gpu":
            raise InputError("agent.device=gpu, and JAX could not open one. Free the GPU, and resume the run.")
        self.n_devices, self.mesh = len(devices), Mesh(np.array(devices), (DEVICE_AXIS,))
        job.note(f"training on {len(devices)} x {devices[0].device_kind}")

    @cached_property
    def schedule(self) -> Schedule:
        """The schedule. Its plan is `updates`, as the constructor set it."""
        return Schedule(self.updates)

    def fit_schedule(self, number: int, paused_share: float = 0.0) -> float:
        """Fit `updates` to the time limit, and return the share of training that is done. Begin `update` with this."""
        schedule = self.schedule
        schedule.fit(number, self.job.seconds_to_train(), paused_share)
        self.updates = schedule.updates
        return schedule.progress(number)

    def replicated(self, tree: T) -> T:
        """Put a whole copy of each array on every device."""
        return self._place(tree, PartitionSpec())

    def sharded(self, tree: T) -> T:
        """Divide each array among the devices along its first axis."""
        return self._place(tree, PartitionSpec(DEVICE_AXIS))

    def _place(self, tree: T, spec: PartitionSpec) -> T:
        sharding = NamedSharding(self.mesh, spec)

        def place(leaf: jax.Array) -> jax.Array:
            is_traced = isinstance(leaf, jax.core.Tracer)
            return (jax.lax.with_sharding_constraint if is_traced else jax.device_put)(leaf, sharding)

        placed: T = jax.tree.map(place, tree)
        return placed

    def check_divisible(self, size: int, setting: str) -> None:
        """Refuse a batch size that can't be divided evenly among the devices."""
        if size % self.n_devices:
            raise InputError(f"{setting}={size} can't be shared among {self.n_devices} devices. Give a multiple.")

    def save(self, folder: Path) -> None:
        save_checkpoint(folder / _CHECKPOINT_FILE, self.state)
        (folder / _SCHEDULE_FILE).write_text(json.dumps(self.schedule.state()))

    def restore(self, folder: Path) -> None:
        self.state = load_checkpoint(folder / _CHECKPOINT_FILE, self.state, self.renamed_since_format_1)
        if (folder / _SCHEDULE_FILE).exists():  # Release 0.1.0 wrote none.
            self.schedule.restore(json.loads((folder / _SCHEDULE_FILE).read_text()))
            self.updates = self.schedule.updates

    def facts(self) -> dict[str, Json]:
        return {
            "version": f"jax {jax.__version__}",
            "devices": [one.device_kind for one in self.mesh.devices],
            "fitted_to_time_limit": self.schedule.updates < self.schedule.planned,
        }


def count_parameters(params: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))


def flatten(tree: PyTree) -> dict[str, NDArray[Any]]:
    """Return a tree's leaves as NumPy arrays, keyed by paths such as `params/dense/kernel`."""
    leaves = jax.tree.leaves_with_path(tree)
    arrays = {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(
            jax.random.key_data(leaf) if _is_prng_key(leaf) else leaf, order="C"
        )
        for path, leaf in leaves
    }
    if len(arrays) < len(leaves):
        raise ValueError("two leaves of the tree have the same path")
    return arrays


def save_weights(path: Path, params: PyTree) -> None:
    """Write a network's weights as safetensors."""
    _save(path, params, WEIGHTS_FORMAT)


def save_checkpoint(path: Path, state: PyTree) -> None:
    """Write a learner's state as safetensors."""
    _save(path, state, CHECKPOINT_FORMAT)


def load_checkpoint(path: Path, like: T, renamed_since_format_1: Sequence[tuple[str, str]] = ()) -> T:
    """Read a checkpoint into a tree that has the structure, types and placement of `like`."""
    expected = flatten(like)
    with safe_open(path, "np") as file:
        version = int((file.metadata() or {}).get("format", 1))
        if version > CHECKPOINT_FORMAT:
            raise InputError(
                f"{path} has format {version}, and this Playfield reads up to {CHECKPOINT_FORMAT}. Upgrade it."
            )
        stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if version == 1:
        for pattern, replacement in renamed_since_format_1:
            stored = {re.sub(pattern, replacement, name): array for name, array in stored.items()}
    for name in sorted(expected.keys() | stored.keys()):
        if name not in stored or name not in expected or stored[name].shape != expected[name].shape:
            raise InputError(f"{path} does not fit this model at {name!r}. Use the version and settings that made it.")

    def convert(array: NDArray[Any], leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array):
            return array if isinstance(leaf, np.ndarray | np.generic) else array.item()
        value = jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if _is_prng_key(leaf) else array
        return jax.device_put(value, leaf.sharding if leaf.committed else None)

    leaves, structure = jax.tree.flatten(like)
    state: T = structure.unflatten([convert(stored[name], leaf) for name, leaf in zip(expected, leaves, strict=True)])
    return state


def _save(path: Path, tree: PyTree, version: int) -> None:
    save_file(flatten(tree), path, metadata={"format": str(version)})
    path.chmod(0o644)  # The library's temporary file is private, and a sandbox may run as another user.


def _is_prng_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and bool(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))
