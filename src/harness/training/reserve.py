"""The end of a time limit, which is kept for saving and submitting."""

from collections import deque


def seconds_to_hand_over(spent: float, left: float) -> float:
    """Kept for ending the process and submitting. A long run can spare more, and a large process needs more."""
    return 1 + min(15, (spent + left) / 200)


class Reserve:
    def __init__(self) -> None:
        self.recent_updates: deque[float] = deque(maxlen=10)
        self.seconds_to_save = 0.0

    def seconds(self, spent: float, left: float) -> float:
        """With less than this left, no further update is begun."""
        needed = 1.5 * max(self.recent_updates, default=0) + 2 * self.seconds_to_save
        return needed + 3 * seconds_to_hand_over(spent, left)
