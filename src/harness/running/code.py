"""An agent's code, frozen, for a protocol that runs it in ways of its own. Only a sandbox ever loads it."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from harness.engine.episode import Episode
from harness.engine.lanes import Steps, drive
from harness.engine.segment import Referee, Segment
from harness.engine.worker import Allowance, Ending, Fault, Station
from harness.errors import PlayfieldError, Refusal
from harness.problem import Json
from harness.running.context import Run
from harness.sandbox.policy import Caps
from harness.store.files import hash_tree, write_whole
from harness.store.needs import LARGEST_SOURCE, find_needs
from harness.store.snapshot import Snapshot, reopen_snapshot
from harness.store.untrusted import UntrustedFolder, reopen

MOST_FILES, MOST_MEGABYTES = 256, 10
_NAME_LENGTH = 20

T = TypeVar("T")


def read_code(workspace: Path, entries: Sequence[str], also_in: str = "") -> dict[str, bytes]:
    """Python files, and those that their import statements name. `also_in` is searched after the workspace."""
    reopen(workspace)
    folder = UntrustedFolder(workspace)
    listed = folder.entries()
    sources = [path for path in listed if path.endswith(".py")]
    real = {path.removeprefix(f"{also_in}/"): path for path in sources} | {path: path for path in sources}
    found: dict[str, bytes] = {}

    def read(name: str) -> bytes:
        if (path := real[name]) not in found:
            if objection := listed[path].objection:
                raise Refusal(f"{path!r} is {objection}. Put an ordinary file in its place.")
            try:
                with folder.open(path) as file:
                    found[path] = file.read((MOST_MEGABYTES << 20) + 1)
            except OSError as error:
                raise Refusal(f"{path} cannot be read ({error.strerror}). Make it an ordinary file.") from error
            if len(found) > MOST_FILES or sum(map(len, found.values())) > MOST_MEGABYTES << 20:
                raise Refusal(f"the code and its imports are over {MOST_FILES} files or {MOST_MEGABYTES} MB. Use less.")
        return found[path] if len(found[path]) <= LARGEST_SOURCE else b""

    for entry in entries:
        if (path := real.get(entry)) != entry:
            raise Refusal(f"there is no file {entry}. " + (f"Move {path} there." if path else "Write it first."))
        find_needs(entry, real, read, by_string=False)
    return found


@dataclass(frozen=True)
class Code:
    """Its `solution.py` defines `get_controller()`, whose result has the methods that are called."""

    _run: Run
    snapshot: Snapshot

    @property
    def name(self) -> str:
        """Follows from its content."""
        return self.snapshot.folder.name

    def files(self) -> dict[str, bytes]:
        return {path: (self.snapshot.folder / path).read_bytes() for path in self.snapshot.hashes}

    def play(self, episode: Episode, referee: Referee, allowance: Allowance) -> Ending:
        """One segment, in a fresh worker. An invalid action is among the faults that it can end with."""
        # Or a controller that explores at random would make the same choices each time that it is run.
        seed = self._seed(episode.noise_seed, len(episode.actions))
        segment = Segment([episode], seed, allowance.seconds, referee=referee)
        with closing(self._station(allowance)) as station:
            ending = self._finish(segment.play(station))
        return Ending(ending.fault or segment.faults.get(episode.index), ending.output, ending.cpu_seconds)

    @contextmanager
    def calling(self, allowance: Allowance) -> Iterator[Callable[[str, dict[str, Json]], Json]]:
        """Yield `call(method, argument)`, for one fresh worker. Its answers are untrusted. Raises `Fault`."""
        with (
            closing(self._station(allowance)) as station,
            closing(self._finish(station.new_worker(self._seed()))) as worker,
        ):
            fault = None
            try:
                self._finish(worker.loaded())
                worker.allow(allowance.seconds)
                yield lambda method, argument: self._finish(worker.call(method, argument))
            except Fault as raised:
                fault = raised
            if blamed := self._finish(worker.finish(fault)).fault:
                raise blamed

    def _seed(self, *place: int) -> int:
        return self._run.key.number("code", self._run.settings.seed, self.name, *place)

    def _station(self, allowance: Allowance) -> Station:
        caps = Caps(allowance.memory_mb, self._run.settings.controller.max_processes, allowance.memory_mb)
        return Station(self._run.backend, self.snapshot, caps, allowance.seconds_to_load, names=allowance.names)

    def _finish(self, steps: Steps[T]) -> T:
        results = []

        def lane() -> Steps[None]:
            results.append((yield from steps))

        drive([lane()], self._run.cancel)
        return results[0]


def store_code(run: Run, root: Path, files: Mapping[str, bytes]) -> Code:
    name = hash_tree({path: hashlib.sha256(content).hexdigest() for path, content in files.items()})[:_NAME_LENGTH]
    if not (root / name).exists():
        draft = root / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        for path, content in files.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            write_whole(draft / path, content)
        for one in (draft, *draft.rglob("*")):
            one.chmod(0o755 if one.is_dir() else 0o644)  # A sandbox under root runs as another user.
        draft.rename(root / name)
    return load_code(run, root, name)


def load_code(run: Run, root: Path, name: str) -> Code:
    snapshot = reopen_snapshot(root / name)
    if snapshot.sha256[:_NAME_LENGTH] != name:
        raise PlayfieldError(f"{root / name} is not what was frozen there. Put it back, or start a new run.")
    return Code(run, snapshot)
