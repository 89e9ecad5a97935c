"""Takes a checkpoint's weights out of a sandbox's folder. Nothing else of it is taken, and nothing is loaded."""

import hashlib
import json
import os
import posixpath
from collections.abc import Collection
from math import prod
from pathlib import Path
from typing import BinaryIO

from harness import Json, Refusal, UntrustedFolder

SUFFIX = ".safetensors"
INDEX = "model.safetensors.index.json"
_LARGEST_JSON, _MOST_SHARDS = 16 << 20, 500
_BYTES = {"F64": 8, "I64": 8, "F32": 4, "I32": 4, "F16": 2, "BF16": 2, "I16": 2, "I8": 1, "U8": 1, "BOOL": 1}
_HOW = "Save it with save_pretrained, as safetensors, with any adapters merged."

Shapes = dict[str, list[int]]


def shapes_in(file: BinaryIO, name: str) -> Shapes:
    """Of a safetensors file's tensors, which must fill it exactly."""
    size = os.fstat(file.fileno()).st_size
    try:
        length = int.from_bytes(file.read(8), "little")
        if length > _LARGEST_JSON:
            raise ValueError
        tensors = {label: facts for label, facts in json.loads(file.read(length)).items() if label != "__metadata__"}
        end = 0
        for facts in sorted(tensors.values(), key=lambda facts: facts["data_offsets"]):
            shape = facts["shape"]
            if len(shape) > 8 or not all(type(side) is int and 0 <= side < 1 << 40 for side in shape):
                raise ValueError
            if facts["data_offsets"] != [end, end := end + prod(shape) * _BYTES[facts["dtype"]]]:
                raise ValueError
        if 8 + length + end != size:
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise Refusal(f"{name} is not a whole safetensors file. {_HOW}") from error
    return {label: list(facts["shape"]) for label, facts in tensors.items()}


def find_shards(root: UntrustedFolder, path: Json, most_bytes: int) -> dict[str, int]:
    """The weight files of the folder at `path`, with their sizes."""
    if not isinstance(path, str) or posixpath.isabs(path) or (path := posixpath.normpath(path)).startswith(".."):
        raise Refusal('give the checkpoint\'s folder relative to the working folder, as in {"path": "out/model"}.')
    inside = {
        name: entry
        for name, entry in root.entries("" if path == "." else path).items()
        if (posixpath.dirname(name) or ".") == path
    }
    shards = {name: entry for name, entry in sorted(inside.items()) if name.endswith(SUFFIX)}
    if not 0 < len(shards) <= _MOST_SHARDS:
        raise Refusal(
            f"{path!r} is no ordinary folder with 1 to {_MOST_SHARDS} {SUFFIX} files. Pickles are never read. {_HOW}"
        )
    for name, entry in shards.items():
        if entry.objection:
            raise Refusal(f"{name!r} is {entry.objection}. Put an ordinary file in its place.")
    if sum(entry.size for entry in shards.values()) > most_bytes:
        raise Refusal(f"the weights are over the limit of {most_bytes >> 20:,} MB. Save them in half precision.")
    if (config := posixpath.normpath(f"{path}/config.json")) in inside:
        with _opened(root, config) as file:
            if b'"auto_map"' in file.read(_LARGEST_JSON):
                raise Refusal(f"{config} names code of its own. Only the starting model's architecture is scored.")
    return {name: entry.size for name, entry in shards.items()}


def check_shards(root: UntrustedFolder, names: Collection[str], wanted: Shapes) -> dict[str, str]:
    """They must hold the starting model's tensors. Gives the file of each."""
    places: dict[str, str] = {}
    for name in names:
        with _opened(root, name) as file:
            for label, shape in shapes_in(file, name).items():
                if label in places or wanted.get(label) != shape:
                    fault = (
                        "twice"
                        if label in places
                        else f"of shape {shape}, and the starting model has {wanted.get(label, 'none')}"
                    )
                    raise Refusal(f"{name} has the tensor {label[:200]!r} {fault}. {_HOW}")
                places[label] = name
    if missing := wanted.keys() - places.keys():
        raise Refusal(f"it lacks {len(missing):,} of the starting model's tensors, such as {min(missing)!r}. {_HOW}")
    return places


def copy_shards(root: UntrustedFolder, shards: dict[str, int], wanted: Shapes, target: Path) -> dict[str, str]:
    """Gives the copies' hashes. It is the copies that count, as the files may be changing."""
    check_shards(root, shards, wanted)
    hashes = {}
    for number, (name, size) in enumerate(shards.items(), 1):
        stored = f"model{SUFFIX}" if len(shards) == 1 else f"model-{number:05}-of-{len(shards):05}{SUFFIX}"
        digest = hashlib.sha256()
        with _opened(root, name) as source, (target / stored).open("xb") as copy:
            while chunk := source.read(min(size, 1 << 20)):
                size -= len(chunk)
                digest.update(chunk)
                copy.write(chunk)
            copy.flush()
            os.fsync(copy.fileno())
        hashes[stored] = digest.hexdigest()
    places = check_shards(UntrustedFolder(target), hashes, wanted)
    if len(hashes) > 1:
        (target / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}, sort_keys=True))
    return hashes


def _opened(root: UntrustedFolder, name: str) -> BinaryIO:
    try:
        return root.open(name)
    except OSError as error:
        raise Refusal(f"{name} cannot be read ({error.strerror}). Make it an ordinary, readable file.") from error
