"""The ways in which a problem can supply its starts."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from harness.problem import Json


@dataclass(frozen=True)
class Generated:
    """Starts made on demand, and split by the key."""

    draw: Callable[[Random, Callable[[bytes], bool]], Json | None]
    """`draw(rng, wanted)` returns a start, or None after a failed try.

    To save work, it may ask `wanted(family)` as soon as it knows the family, and give up on a no.
    """


def _ungraded(start: Json) -> int:
    return 0


@dataclass(frozen=True)
class LevelFiles:
    """The starts in some files, read by `Problem.read_starts`, and split by the key."""

    files: Sequence[Path]
    choose: Callable[[NDArray[np.int64]], NDArray[np.intp]] | None = None
    """Keeps only some. Given every start's grade in the files' order, repeats included, it returns the places wanted.

    The files are indexed once, whatever is chosen from them.
    """
    grade: Callable[[Json], int] = _ungraded
    """A start's number to choose by. It is kept in the index, so it must depend on no setting."""


@dataclass(frozen=True)
class OfficialSplits:
    """A data set's own splits. With no `valid` files, the key sets an eighth of `train` aside.

    A split that is only some of the starts in its files is given as `LevelFiles`.
    """

    train: Sequence[Path] | LevelFiles
    valid: Sequence[Path] | LevelFiles
    test: Sequence[Path] | LevelFiles
    in_order: bool = False
    """Whether the data set's `valid` and `test` are listed as written or chosen, instead of shuffled by the key."""


@dataclass(frozen=True)
class Listed:
    """Starts that are few enough to be listed at each run, and are split by the key."""

    starts: Iterable[Json]


@dataclass(frozen=True)
class Seeded:
    """Splits by ranges of seeds, repeats and all, to reproduce a benchmark that has them. Nothing is held out."""

    draw: Callable[[Random], Json | None]
    """Called with `Random(seed)` until it returns a start."""
    train: range
    valid: range
    test: range


Source: TypeAlias = Generated | Listed | LevelFiles | OfficialSplits | Seeded


def digest(canonical: bytes) -> int:
    """An identity or a family as the 64-bit number by which it is compared and stored."""
    return int.from_bytes(hashlib.blake2b(canonical, digest_size=8).digest())
