"""What the game must remember, seen or hidden. Keep it small: it must not be a copy of the observation."""

from dataclasses import dataclass


@dataclass(frozen=True)
class State:
    pass
