"""What is remembered between requests. Nothing is ever written."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Recent:
    """The values that were asked for last."""

    def __init__(self, most: int, forget: Callable[[Any], None] = lambda _: None) -> None:
        self._most, self._forget, self._lock = most, forget, threading.Lock()
        self._values: OrderedDict[Hashable, Any] = OrderedDict()

    def get(self, name: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if name in self._values:
                self._values.move_to_end(name)
                known: T = self._values[name]
                return known
        made = make()
        with self._lock:
            kept: T = self._values.setdefault(name, made)
            dropped = [self._values.popitem(last=False)[1] for _ in range(len(self._values) - self._most)]
        for value in dropped:
            self._forget(value)
        return kept
