"""The starting model, and controllers that play with other weights in its place."""

import hashlib
import shutil
from pathlib import Path

from harness import Baseline, InputError, Json, Task, UntrustedFolder, hash_tree
from protocols.recipe import weights
from protocols.recipe.record import Record

_MEGABYTES_FOR_LIBRARIES = 700


class StartingModel:
    def __init__(self, task: Task, baseline: Baseline, record: Record, pinned: str | None) -> None:
        self._task, self._baseline, self._record = task, baseline, record
        self.folder = task.protocol_folder / "model"
        if record["model"] is None:
            shutil.rmtree(self.folder, ignore_errors=True)
            baseline.write_model(task.problem, self.folder)
            self.folder.chmod(0o755)
            files = self._hashes()
            found = hash_tree({name: digest for name, digest in files.items() if name.endswith(weights.SUFFIX)})
            if pinned not in (None, found):
                raise InputError(
                    f"the starting weights have the hash {found}. Check the model, or protocol.model_sha256."
                )
            record.update(model={"sha256": found, "files": files})
        self._shapes: weights.Shapes = {}
        for path in self.folder.glob(f"*{weights.SUFFIX}"):
            with path.open("rb") as file:
                self._shapes |= weights.shapes_in(file, path.name)
        self._room = self._check_room()

    def _check_room(self) -> int:
        """Gives the bytes that weights may have. No checkpoint could be scored if the starting model can't."""
        sizes, limits = (
            {path.name: path.stat().st_size for path in self.folder.iterdir()},
            self._task.settings.controller,
        )
        megabytes = (sum(sizes.values()) >> 20) + 2
        for name, needed in (("max_size_mb", megabytes), ("memory_mb", megabytes + _MEGABYTES_FOR_LIBRARIES)):
            if getattr(limits, name) < needed:
                raise InputError(f"a controller with this model needs {needed:,} MB. Raise controller.{name}.")
        return (limits.max_size_mb - 1 << 20) - sum(size for name, size in sizes.items() if not _is_weights(name))

    def verify(self) -> None:
        if self._hashes() != self._record["model"]["files"]:
            raise InputError(f"{self.folder} is not the starting model that was pinned. Put it back, or start anew.")

    def check(self, root: UntrustedFolder, path: Json) -> None:
        weights.check_shards(root, weights.find_shards(root, path, self._room), self._shapes)

    def make_controller(self, root: UntrustedFolder, path: Json, target: Path) -> str:
        """Gives the hash of its weights. A tokenizer or a chat template is a program too, so ours are used."""
        shards = weights.find_shards(root, path, self._room)
        shutil.rmtree(target, ignore_errors=True)
        try:
            shutil.copytree(self.folder, target / "model", ignore=lambda _, names: [*filter(_is_weights, names)])
            hashes = weights.copy_shards(root, shards, self._shapes, target / "model")
            for name, text in self._baseline.controller().items():
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (target / name).write_text(text, encoding="utf-8")
        except BaseException:
            shutil.rmtree(target, ignore_errors=True)
            raise
        return hash_tree(hashes)

    def _hashes(self) -> dict[str, str]:
        hashes = {}
        for path in sorted(self.folder.iterdir()):
            with path.open("rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
        return hashes


def _is_weights(name: str) -> bool:
    return name.endswith(weights.SUFFIX) or name == weights.INDEX
