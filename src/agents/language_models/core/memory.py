"""Goes on in smaller batches when memory runs out."""

import gc
from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")


class BatchSize:
    def __init__(self, size: int, name: str, note: Callable[[str], None]) -> None:
        self.size, self._name, self._note = size, name, note

    def fit(self, work: Callable[[int], T], most: int) -> T:
        """`work` is given a batch size of at most `most`, and must begin afresh each time."""
        while True:
            size = max(1, min(self.size, most))
            try:
                return work(size)
            except (MemoryError, RuntimeError) as error:
                is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error)
                if not is_memory or size == 1:
                    raise
            # Out here the traceback is gone, and with it the tensors that its frames held.
            gc.collect()
            torch.cuda.empty_cache()
            self.size = size // 2
            self._note(f"out of memory: {self._name} is now {self.size}")
