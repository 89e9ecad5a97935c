"""Balances CartPole: push the way that the pole is falling, and lean a little towards the middle."""

from typing import Any

GAINS = (0.05, 0.2, 3.0, 0.8)  # Of position, speed, angle and angular speed.


class Controller:
    def act(self, obs: Any) -> int:
        return int(sum(gain * value for gain, value in zip(GAINS, obs["frame"], strict=True)) > 0)


def get_controller() -> Controller:
    return Controller()
