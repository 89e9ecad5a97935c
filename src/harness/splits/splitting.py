"""Divides a task's starts into train, valid and test, and makes the episode lists."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import count, islice
from random import Random
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.problem import Problem
from harness.settings import Split
from harness.splits.index import Index, index_of, open_indexes
from harness.splits.key import Key
from harness.splits.pools import (
    PATIENCE,
    Draw,
    GeneratedPool,
    IndexedPool,
    Membership,
    OrderedPool,
    Pool,
    SeededPool,
    WholeFiles,
)
from harness.splits.sources import Generated, LevelFiles, Listed, OfficialSplits, Seeded, digest

FEWEST_FAMILIES = 10
"""With fewer families than this, nothing is held out."""

SPLITS: tuple[Split, ...] = ("train", "valid", "test")
_SPLIT_OF_TENTH: tuple[Split, ...] = ("train",) * 7 + ("valid",) + ("test",) * 2


def _everything(family: int) -> bool:
    return True


def noise_seed(problem: Problem[Any], key: Key, *labels: str | int) -> int:
    return key.number("noise", problem.settings.seed, *labels)


def split_of(key: Key, family: int) -> Split:
    return _SPLIT_OF_TENTH[key.number("split", family) * 10 >> 32]


def is_set_aside(key: Key, family: int) -> bool:
    """Whether a training family serves as `valid`, in a data set that has none."""
    return key.number("set aside", family) % 8 == 0


def splits_to_hold_out(key: Key, families: Iterable[int], task: str) -> set[Split]:
    """Looks at no more families than it takes."""
    seen: set[int] = set()
    filled: set[Split] = set()
    for family in families:
        seen.add(family)
        filled.add(split_of(key, family))
        if len(seen) >= FEWEST_FAMILIES and len(filled) == 3:
            break
    if not seen:
        raise InputError(f"the task {task!r} has no starts. Check the problem's settings.")
    return filled - {"train"} if len(seen) >= FEWEST_FAMILIES and filled >= {"train", "test"} else set()


class Splits:
    def __init__(self, problem: Problem[Any], key: Key) -> None:
        self._problem, self._key = problem, key
        self._pools: dict[Split, Pool] = {}
        self._held_out: set[Split] = set()
        self.data_fingerprint: str | None = None
        """A hash of the distinct starts in the task's files; None for a generator."""
        source = problem.source()
        self.keeps_repeats = isinstance(source, Seeded)
        if isinstance(source, Seeded):
            self._keep_seeds(source)
        elif isinstance(source, Generated):
            self._split_generator(source)
        elif isinstance(source, LevelFiles):
            self._split_index(*open_indexes(problem, source))
        elif isinstance(source, Listed):
            self._split_index(index_of(problem, ((start, None) for start in source.starts)))
        else:
            self._keep_official(source)

    def is_held_out(self, split: Split) -> bool:
        return split in self._held_out

    def training_start(self, *labels: str | int) -> Draw:
        """The training start that these labels stand for.

        The choice is keyed, so that a caller can't work out which draws were passed over as held out.
        """
        return self._pools["train"].sample(self._rng("explore", *labels))

    def listed(self, split: Split, round_number: int = 0) -> Iterator[Draw]:
        """Each of a split's starts once, in an order that only the key and the task decide."""
        return self._pools[split].shuffled(self._rng("list", split, round_number))

    def noise_seed(self, *labels: str | int) -> int:
        return noise_seed(self._problem, self._key, *labels)

    def _rng(self, *labels: str | int) -> Random:
        settings = self._problem.settings
        return Random(int.from_bytes(self._key.derive(settings.name, self._problem.task, settings.seed, *labels)))

    def _member(self, split: Split) -> Membership:
        return lambda family: split_of(self._key, family) == split

    def _plan(self, families: Iterable[int]) -> dict[Split, Membership]:
        self._held_out = splits_to_hold_out(self._key, families, self._problem.task)
        if not self._held_out:
            return dict.fromkeys(SPLITS, _everything)
        return {split: self._member(split if split in self._held_out else "train") for split in SPLITS}

    def _keep_seeds(self, source: Seeded) -> None:
        seeds = [source.train, source.valid, source.test]
        if not all(seeds):
            raise InputError(f"a split of the task {self._problem.task!r} has no seeds. Check the problem's settings.")
        self._pools["all"] = SeededPool(self._problem, source, seeds)
        for split, own in zip(SPLITS, seeds, strict=True):
            self._pools[split] = SeededPool(self._problem, source, [own])

    def _split_generator(self, source: Generated) -> None:
        def families() -> Iterator[int]:
            rng = self._rng("survey")
            for _ in range(PATIENCE):
                start = source.draw(rng, lambda _: True)
                if start is not None:
                    yield digest(self._problem.family(start))

        self._pools["all"] = GeneratedPool(self._problem, source, _everything)
        for split, member in self._plan(families()).items():
            self._pools[split] = GeneratedPool(self._problem, source, member)

    def _split_index(self, index: Index) -> None:
        for split, member in self._plan(map(int, index.families)).items():
            self._pools[split] = IndexedPool(index, np.arange(len(index)), member)
        self._set_whole([index])

    def _keep_official(self, source: OfficialSplits) -> None:
        def published(pool: IndexedPool) -> Pool:
            return OrderedPool(pool) if source.in_order else pool

        train, valid, test = open_indexes(self._problem, source.train, source.valid, source.test)
        self._pools["test"] = published(_without([], test, _everything))
        if source.valid:
            self._pools["valid"] = published(_without([test], valid, _everything))
            self._pools["train"] = _without([test, valid], train, _everything)
            self._set_whole([train, valid, test])
        else:
            self._pools["valid"] = _without([test], train, self._set_aside)
            self._pools["train"] = _without([test], train, lambda family: not self._set_aside(family))
            self._set_whole([train, test])
        self._held_out = {"valid", "test"}
        for split in ("train", "valid", "test"):
            if next(self.listed(split), None) is None:
                raise InputError(
                    f"the {split} split of {self._problem.task!r} is empty once held-out families are removed. "
                    "Give the whole data set as problem.data, or one file."
                )

    def _set_aside(self, family: int) -> bool:
        return is_set_aside(self._key, family)

    def _set_whole(self, indexes: list[Index]) -> None:
        self._pools["all"] = WholeFiles(indexes)
        whole = hashlib.sha256()
        for index in indexes:
            whole.update(len(index).to_bytes(8) + index.identities.astype("<u8").tobytes())
        self.data_fingerprint = whole.hexdigest()[:16]


def _without(others: list[Index], index: Index, member: Membership) -> IndexedPool:
    """The starts of `index` whose families are in none of `others`."""
    taken = np.sort(np.concatenate([np.zeros(1, np.uint64), *(other.families for other in others)]))
    nearest = taken[np.searchsorted(taken, index.families, side="right") - 1]
    return IndexedPool(index, np.flatnonzero(nearest != index.families), member)


class EpisodeLists:
    """Hands out stretches of a split's list, which is shuffled again each time it runs out."""

    def __init__(self, splits: Splits, split: Split) -> None:
        self._splits, self._split = splits, split
        self._rewind()

    def _rewind(self) -> None:
        self.position = 0
        self._upcoming = ((n, draw) for n in count() for draw in self._splits.listed(self._split, n))

    def take(self, wanted: int, offset: int) -> Iterator[Draw]:
        """Up to `wanted` distinct starts from `offset` on; fewer if the split has no more."""
        if offset < self.position:
            self._rewind()
        for _ in islice(self._upcoming, offset - self.position):
            self.position += 1
        seen: set[int | str | None] = set()
        first_round = None
        for round_number, draw in self._upcoming:
            self.position += 1
            first_round = round_number if first_round is None else first_round
            # Stop once one round has been seen from its beginning to its end.
            if round_number > first_round + (offset > 0):
                return
            if (row := draw.origin if self._splits.keeps_repeats else draw.identity) not in seen:
                seen.add(row)
                yield draw
                if len(seen) == wanted:
                    return
