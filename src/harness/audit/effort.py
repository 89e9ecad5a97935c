"""How long a slow check may go on. One that stops early says that it was not made."""

import time

_WALL_PER_CPU_SECOND, _WALL_TO_SPARE = 10, 10
OUT_OF_TIME = "the short audit's time ran out; `playfield audit` goes on to the end"


class Effort:
    """CPU time, so that a busy machine checks as much as an idle one, with a backstop for a slow disk."""

    def __init__(self, seconds: float | None) -> None:
        seconds = float("inf") if seconds is None else seconds
        self._cpu_ends = time.thread_time() + seconds
        self._wall_ends = time.monotonic() + _WALL_PER_CPU_SECOND * seconds + _WALL_TO_SPARE

    @property
    def is_spent(self) -> bool:
        return time.thread_time() > self._cpu_ends or time.monotonic() > self._wall_ends
