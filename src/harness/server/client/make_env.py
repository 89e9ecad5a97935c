"""Training episodes to explore. `make_env()` returns an environment that is already reset."""

from collections.abc import Iterable
from typing import Any, Self

from framework.connection import request
from framework.observation import Obs


class Env:
    """One handle on the game. Handles are independent, so open as many as you like."""

    def __init__(self, seed: int | None = None) -> None:
        reply = request("POST", "/v1/envs", {"seed": seed})
        self._path = f"/v1/envs/{reply['id']}"
        self._take(reply)

    def reset(self, *, seed: int | None = None) -> Obs:
        """Begin another episode. The same seed always gives the same one."""
        return self._take(request("POST", f"{self._path}/reset", {"seed": seed}))[-1]

    def step(self, action: Any) -> Obs:
        return self._take(request("POST", f"{self._path}/step", {"action": action}))[-1]

    def steps(self, actions: Iterable[Any]) -> list[Obs]:
        """Play many actions in one request, until they run out or the episode ends."""
        actions = list(actions)
        return self._take(request("POST", f"{self._path}/steps", {"actions": actions})) if actions else []

    def current(self) -> Obs:
        return self._take(request("GET", self._path))[-1]

    def last_step(self) -> int:
        return self.action_count

    @property
    def is_done(self) -> bool:
        return bool(self.last_obs.is_done)

    @property
    def last_reward(self) -> Any:
        return self.last_obs.reward

    def close(self) -> None:
        request("DELETE", self._path)

    stop = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, reply: dict[str, Any]) -> list[Obs]:
        observations = [*map(Obs, reply["observations"])]
        self.last_obs = observations[-1]
        self.action_count: int = reply["steps"]
        return observations


def make_env(*, seed: int | None = None) -> Env:
    return Env(seed)
