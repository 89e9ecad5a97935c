"""Keeps the two ends of a stream of any length."""


class CappedOutput:
    def __init__(self, limit: int, *, keep_end: bool) -> None:
        self._head_limit = limit // 2 if keep_end else limit
        self._tail_limit = limit - self._head_limit
        self._head = self._tail = b""
        self._cut = False

    def add(self, data: bytes) -> None:
        room = self._head_limit - len(self._head)
        self._head += data[:room]
        rest = self._tail + data[room:]
        self._cut |= len(rest) > self._tail_limit
        self._tail = rest[-self._tail_limit :] if self._tail_limit else b""

    def text(self) -> str:
        return (self._head + (b"\n[output cut off]\n" if self._cut else b"") + self._tail).decode(errors="replace")
