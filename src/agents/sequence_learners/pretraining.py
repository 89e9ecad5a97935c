"""Where a pretrained decoder comes from: the user's file, the cache, or a few seconds of training."""

import hashlib
import json
import os
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from flax.traverse_util import unflatten_dict
from safetensors import SafetensorError, safe_open

from agents.sequence_learners.gps_settings import GpsSettings
from agents.sequence_learners.vae import Vae
from agents.training.jax_learner import FORMAT, flatten, save_arrays
from harness import InputError, Json, TrainingJob

_SOURCES = ("vae.py", "model/sequences.py", "model/networks.py")
_ENOUGH = 0.99


def pretrained_decoder(job: TrainingJob[GpsSettings]) -> tuple[Any, dict[str, Json]]:
    """Its weights, and what `run.json` should say of it."""
    settings = job.settings
    vae = Vae(settings.vae, settings.slots)
    shapes = jax.eval_shape(vae.init, jax.random.key(0))["decoder"]
    like = {"decoder": jax.tree.map(lambda part: np.zeros(part.shape, part.dtype), shapes)}
    if settings.decoder.file:
        path = Path(settings.decoder.file)
        decoder = _read(path, like)["decoder"]
        return decoder, {"source": "file", "sha256": hashlib.sha256(path.read_bytes()).hexdigest()}

    seed = job.seed % (1 << 32) if settings.vae.seed is None else settings.vae.seed
    path, made, source = _cached_at(settings, seed), None, "cache"
    if settings.vae.cache:
        with suppress(InputError):  # Absent or damaged: it is made again.
            made = _read(path, like | {"reconstructed": np.int32(0)})
    if made is None:
        job.note(f"pretraining the decoder on {len(vae.sequences)} sequences")
        params, reconstructed = jax.jit(vae.train)(jax.random.key(seed))
        made, source = jax.device_get({"decoder": params["decoder"], "reconstructed": reconstructed}), "trained"
        if settings.vae.cache:
            _store(path, made)
    count, total = int(made["reconstructed"]), len(vae.sequences)
    advice = " Raise agent.vae.batches, or widen agent.vae.hidden." if count < _ENOUGH * total else ""
    job.note(f"the VAE reconstructs {count} of its {total} sequences.{advice}")
    return made["decoder"], {"source": source, "reconstructed": count, "sequences": total}


def _cached_at(settings: GpsSettings, seed: int) -> Path:
    """Named for all that could change the weights, so that the cache changes no result."""
    code = [(files(__package__) / name).read_text() for name in _SOURCES]
    recipe = settings.vae.model_dump(exclude={"seed", "cache"})
    described = json.dumps([recipe, settings.slots, seed, code, jax.__version__, jax.default_backend()])
    name = hashlib.sha256(described.encode()).hexdigest()[:32]
    return platformdirs.user_cache_path("playfield") / "decoders" / f"{name}.safetensors"


def _store(path: Path, tree: Any) -> None:
    with suppress(OSError, SafetensorError):  # A run needs no cache.
        path.parent.mkdir(parents=True, exist_ok=True)
        save_arrays(unfinished := path.with_suffix(f".{os.getpid()}.part"), tree)
        unfinished.replace(path)


def _read(path: Path, like: Any) -> Any:
    """The arrays that `like` has. The file may have others too."""
    expected = flatten(like)
    try:
        with safe_open(path, "np") as file:
            if int((file.metadata() or {}).get("format", FORMAT)) > FORMAT:
                raise InputError(f"agent.decoder.file: {path} is from a newer Playfield. Upgrade this one.")
            names = [name for name in file.keys() if name.partition("/")[0] in like]  # noqa: SIM118
            found = {name: file.get_tensor(name) for name in names}
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        raise InputError(
            f"agent.decoder.file: {path} can't be read ({error}). Give a GPS controller's weights.safetensors."
        ) from error
    for name in sorted(expected.keys() | found.keys()):
        if name not in found or name not in expected or found[name].shape != expected[name].shape:
            raise InputError(
                f"agent.decoder.file: {path} does not fit at {name!r}. Give a GPS controller's weights.safetensors, "
                "and the agent.slots and agent.vae that made it."
            )
        if not np.isfinite(found[name]).all():
            raise InputError(f"agent.decoder.file: {name!r} in {path} is not finite. Give another file.")
    return unflatten_dict({name: found[name].astype(expected[name].dtype) for name in expected}, sep="/")
