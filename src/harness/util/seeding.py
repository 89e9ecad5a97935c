"""Seeds third-party code that draws from generators which no seed of its own reaches."""

import ctypes
import random
import sys
import threading
from typing import Any

import numpy as np
from numpy.random import bit_generator

_lock = threading.RLock()  # The global generators are shared by all threads.
_fresh_bits, _seed_random = bit_generator.randbits, random.Random.seed  # type: ignore[attr-defined]
_global: Any = random._inst
_STATE_BYTES = 4 * 625


def _memory_of(generator: random.Random) -> memoryview:
    """Return the bytes in which CPython keeps a generator's state: its position, and then its 624 words.

    `getstate` and `setstate` make an object of each word, and together take as long as a step of MuJoCo.
    """
    return memoryview((ctypes.c_char * _STATE_BYTES).from_address(id(generator) + object.__basicsize__)).cast("B")


def _can_copy_memory() -> bool:
    generator = random.Random(1)
    *words, position = generator.getstate()[1]
    return sys.implementation.name == "cpython" and _memory_of(generator).cast("I").tolist() == [position, *words]


_global_memory = _memory_of(_global) if _can_copy_memory() else None


class SeededRandomness:
    """A context manager within which Python's and NumPy's random numbers follow one seed.

    It covers the global `random` and `numpy.random`, and every generator of theirs that is created without a seed.
    Each instance keeps its own state from one entry to the next, so games that are open at once do not affect one
    another. The caller's global generators are put back on exit. An instance must not be entered twice at once.
    """

    def __init__(self, seed: int) -> None:
        self._numpy: Any = np.random.MT19937(0)
        self._python: Any = None
        self._entropy = entropy = random.Random(0)
        self._owner = owner = [0]

        def fresh_bits(count: int) -> int:
            return int((entropy.getrandbits if threading.get_ident() == owner[0] else _fresh_bits)(count))

        def seed_random(generator: random.Random, a: Any = None, version: int = 2) -> None:
            _seed_random(generator, fresh_bits(128) if a is None else a, version)

        self._sources = fresh_bits, seed_random
        self.seed(seed)

    def seed(self, seed: int) -> None:
        """Start all the streams again from a seed."""
        self._entropy.seed(seed)
        generator = random.Random(self._entropy.getrandbits(64))
        self._python = generator.getstate() if _global_memory is None else (bytes(_memory_of(generator)), None)
        np.random.RandomState(self._numpy).seed(self._entropy.getrandbits(32))

    def __enter__(self) -> None:
        _lock.acquire()
        self._owner[0] = threading.get_ident()
        self._outside = _swap(self._python, self._numpy, *self._sources)

    def __exit__(self, *_: object) -> None:
        try:
            self._python, self._numpy, *_hooks = _swap(*self._outside)
        finally:
            _lock.release()


def _swap(python: Any, numpy: Any, fresh_bits: Any, seed_random: Any) -> tuple[Any, Any, Any, Any]:
    """Install the two global generators, and the sources from which new ones are seeded. Return the previous four."""
    module: Any = bit_generator
    numpy_random: Any = np.random  # Its stubs do not export these two functions.
    previous = _swap_python(python), numpy_random.get_bit_generator(), module.randbits, random.Random.seed
    numpy_random.set_bit_generator(numpy)
    module.randbits, random.Random.seed = fresh_bits, seed_random  # type: ignore[method-assign]
    return previous


def _swap_python(state: Any) -> Any:
    previous: Any
    if _global_memory is None:
        previous = random.getstate()
        random.setstate(state)
    else:
        previous = bytes(_global_memory), _global.gauss_next
        _global_memory[:], _global.gauss_next = state
    return previous
