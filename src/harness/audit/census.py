"""The rows of each split as the source gives them, before any repeat or twin is dropped."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from harness.audit.effort import Effort
from harness.problem import Json, Problem
from harness.settings import ControllerSettings, Split
from harness.splits.index import Index, index_of, open_indexes
from harness.splits.key import Key
from harness.splits.pools import Draw
from harness.splits.sources import Generated, LevelFiles, Listed, OfficialSplits, Seeded, Source, digest
from harness.splits.splitting import SPLITS, Splits, is_set_aside, split_of, splits_to_hold_out
from harness.terminal import progress

SAMPLE, SECONDS_TO_SAMPLE = 2000, 15

Digests = NDArray[np.uint64]


@dataclass(frozen=True)
class Rows:
    identities: Digests
    families: Digests
    entry: Callable[[int], tuple[Json, str | None]]
    """A row's start and its origin."""

    def __len__(self) -> int:
        return len(self.identities)

    def as_written(self, rows: Iterable[int]) -> Digests:
        """Digests that tell a start from its mirror image. They are slow, so they are made for twins only."""
        return np.array([digest(msgspec.json.encode(self.entry(row)[0])) for row in rows], np.uint64)

    def origin(self, row: int) -> str:
        return self.entry(row)[1] or f"row {row}"

    def where(self, wanted: NDArray[np.bool_]) -> "Rows":
        kept = np.flatnonzero(wanted)
        return Rows(self.identities[kept], self.families[kept], lambda row: self.entry(int(kept[row])))


@dataclass(frozen=True)
class Census:
    rows: dict[Split, Rows]
    held_out: set[Split]
    is_whole: bool = True
    """False for a generator, whose rows are only the head of each list."""


def take_census(problem: Problem[Any], source: Source, key: Key, controller: ControllerSettings) -> Census:
    if isinstance(source, OfficialSplits):
        train, valid, test = map(_of_index, open_indexes(problem, source.train, source.valid, source.test))
        if not source.valid:
            aside = np.array([is_set_aside(key, family) for family in train.families.tolist()], bool)
            train, valid = train.where(~aside), train.where(aside)
        return Census({"train": train, "valid": valid, "test": test}, {"valid", "test"})
    if isinstance(source, LevelFiles):
        return _split_by_key(problem, _of_index(*open_indexes(problem, source)), key)
    if isinstance(source, Listed):
        return _split_by_key(problem, _of_index(index_of(problem, ((start, None) for start in source.starts))), key)
    splits = Splits(problem, key)
    if isinstance(source, Seeded):
        sizes = [len(source.train), len(source.valid), len(source.test)]
    else:
        sizes = [SAMPLE, controller.n_valid_episodes, controller.n_episodes]
    is_sample = isinstance(source, Generated)
    rows = {
        split: _drawn(splits, split, size, SECONDS_TO_SAMPLE if is_sample and split == "train" else None)
        for split, size in zip(SPLITS, sizes, strict=True)
    }
    return Census(rows, set(filter(splits.is_held_out, SPLITS)), is_whole=not is_sample)


def _of_index(index: Index) -> Rows:
    table = index.rows if index.chosen is None else index.rows[index.chosen]

    def entry(row: int) -> tuple[Json, str | None]:
        start, origin = msgspec.json.decode(index.entries[table[row, 2] : table[row, 3]].tobytes())
        return start, origin

    return Rows(np.ascontiguousarray(table[:, 0]), np.ascontiguousarray(table[:, 1]), entry)


def _split_by_key(problem: Problem[Any], rows: Rows, key: Key) -> Census:
    if not (held_out := splits_to_hold_out(key, map(int, rows.families), problem.task)):
        return Census(dict.fromkeys(SPLITS, rows), held_out)
    homes = np.array([SPLITS.index(split_of(key, family)) for family in rows.families.tolist()])
    return Census({split: rows.where(homes == SPLITS.index(split) * (split in held_out)) for split in SPLITS}, held_out)


def _drawn(splits: Splits, split: Split, size: int, seconds: float | None) -> Rows:
    draws: list[Draw] = []
    effort = Effort(seconds)
    with progress(f"Drawing {split} starts", size) as advance:
        for draw in islice(splits.listed(split), size):
            draws.append(draw)
            advance(1)
            if effort.is_spent:
                break
    identities, families = np.array([(draw.identity, draw.family) for draw in draws], np.uint64).reshape(-1, 2).T
    return Rows(identities, families, lambda row: (draws[row].start, draws[row].origin))
