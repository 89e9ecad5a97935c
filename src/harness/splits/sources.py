"""The ways in which a problem can supply its starts."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import TypeAlias

from harness.problem import Json


@dataclass(frozen=True)
class Generated:
    """Starts made on demand, and split by the key."""

    draw: Callable[[Random, Callable[[bytes], bool]], Json | None]
    """`draw(rng, wanted)` returns a start, or None after a failed try.

    To save work, it may ask `wanted(family)` as soon as it knows the family, and give up on a no.
    """


@dataclass(frozen=True)
class LevelFiles:
    """The starts in some files, read by `Problem.read_starts`, and split by the key."""

    files: Sequence[Path]


@dataclass(frozen=True)
class OfficialSplits:
    """A data set's own splits. With no `valid` files, the key sets an eighth of `train` aside."""

    train: Sequence[Path]
    valid: Sequence[Path]
    test: Sequence[Path]


@dataclass(frozen=True)
class Listed:
    """Starts that are few enough to be listed at each run, and are split by the key."""

    starts: Iterable[Json]


Source: TypeAlias = Generated | Listed | LevelFiles | OfficialSplits


def digest(canonical: bytes) -> int:
    """An identity or a family as the 64-bit number by which it is compared and stored."""
    return int.from_bytes(hashlib.blake2b(canonical, digest_size=8).digest())
