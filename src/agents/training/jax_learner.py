"""A learner whose whole state is one pytree: its checkpoints and its devices."""

from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save_file

from harness import InputError, Json, Learner, TrainingJob

T = TypeVar("T")

FORMAT = 1
_STATE = "state.safetensors"


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and bool(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def flatten(tree: Any) -> dict[str, NDArray[Any]]:
    """The leaves by their paths, such as `params/dense/kernel`."""
    leaves = jax.tree.leaves_with_path(tree)
    arrays = {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(
            jax.random.key_data(leaf) if _is_key(leaf) else leaf, order="C"
        )
        for path, leaf in leaves
    }
    if len(arrays) < len(leaves):
        raise ValueError("two leaves of the tree have the same path")
    return arrays


def save_arrays(path: Path, tree: Any) -> None:
    save_file(flatten(tree), path, metadata={"format": str(FORMAT)})
    path.chmod(0o644)  # The library's temporary file is private, and a sandbox may run as another user.


def load_arrays(path: Path, like: T) -> T:
    """A tree with the structure, types and placement of `like`."""
    expected = flatten(like)
    with safe_open(path, "np") as file:
        if (found := int((file.metadata() or {}).get("format", FORMAT))) > FORMAT:
            raise InputError(f"{path} has format {found}, and this Playfield reads up to {FORMAT}. Upgrade it.")
        stored = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    for name in sorted(expected.keys() | stored.keys()):
        if name not in stored or name not in expected or stored[name].shape != expected[name].shape:
            raise InputError(f"{path} does not fit this model at {name!r}. Use the version and settings that made it.")

    def placed(leaf: Any, array: NDArray[Any]) -> Any:
        if not isinstance(leaf, jax.Array):
            return array if isinstance(leaf, np.ndarray | np.generic) else array.item()
        value = jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if _is_key(leaf) else array
        return jax.device_put(value, leaf.sharding if leaf.committed else None)

    leaves, structure = jax.tree.flatten(like)
    restored: T = structure.unflatten([placed(leaf, stored[name]) for leaf, name in zip(leaves, expected, strict=True)])
    return restored


class JaxLearner(Learner):
    state: Any
    """All that changes in training: parameters, the optimiser's state, games under way and random keys."""

    def __init__(self, job: TrainingJob[Any]) -> None:
        self.job, self.key = job, jax.random.key(job.seed % (1 << 32))
        devices = jax.devices()[: job.settings.devices]
        if job.settings.device == "gpu" and devices[0].platform != "gpu":
            raise InputError("agent.device=gpu, and JAX could not open one. Free the GPU, and resume the run.")
        self.n_devices, self.mesh = len(devices), Mesh(np.array(devices), ("batch",))
        job.note(f"training on {len(devices)} x {devices[0].device_kind}")

    def replicated(self, tree: T) -> T:
        """A whole copy on each device."""
        return self._placed(tree, PartitionSpec())

    def sharded(self, tree: T, axis: int = 0) -> T:
        """Divided among the devices along an axis."""
        return self._placed(tree, PartitionSpec(*[None] * axis, "batch"))

    def _placed(self, tree: T, layout: PartitionSpec) -> T:
        sharding = NamedSharding(self.mesh, layout)

        def place(leaf: Any) -> Any:
            is_traced = isinstance(leaf, jax.core.Tracer)
            return (jax.lax.with_sharding_constraint if is_traced else jax.device_put)(leaf, sharding)

        result: T = jax.tree.map(place, tree)
        return result

    def check_divisible(self, size: int, setting: str) -> None:
        if size % self.n_devices:
            raise InputError(f"{setting}={size} can't be shared among {self.n_devices} devices. Give a multiple.")

    def save(self, folder: Path) -> None:
        save_arrays(folder / _STATE, self.state)

    def restore(self, folder: Path) -> None:
        self.state = load_arrays(folder / _STATE, like=self.state)

    def facts(self) -> dict[str, Json]:
        return {"version": f"jax {jax.__version__}", "devices": [one.device_kind for one in self.mesh.devices]}
