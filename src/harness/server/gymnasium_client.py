"""A `gymnasium.Env` on the episodes of `playfield serve`."""

import os
from contextlib import suppress
from typing import Any

import gymnasium
import httpx
import msgspec
import numpy as np
from gymnasium import spaces

from harness.errors import InputError
from harness.problem import Json
from harness.sandbox.sandbox import TOKEN_VARIABLE

_FRAMES_SAMPLED = 16


class PlainData(spaces.Space):
    """For what no array describes, such as a dialogue: any plain data, sampled from some examples."""

    def __init__(self, examples: list[Json]) -> None:
        super().__init__()
        self._examples = examples

    def sample(self, *_: Any, **__: Any) -> Json:
        return self._examples[self.np_random.integers(len(self._examples))]

    def contains(self, value: Any) -> bool:
        return isinstance(value, int | float | str | list | dict)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlainData)


def _space_of(samples: list[Json]) -> Any:
    """Arrays where every sample has one shape, dictionaries of them, and plain data otherwise."""
    if all(isinstance(one, dict) and one and one.keys() == samples[0].keys() for one in samples):
        return spaces.Dict({name: _space_of([one[name] for one in samples]) for name in samples[0]})
    with suppress(ValueError):  # Ragged.
        array = np.array(samples)
        if array.dtype.kind in "if":
            kind = np.int32 if array.dtype.kind == "i" else np.float64
            most = np.iinfo(np.int32).max // 2 if kind is np.int32 else float(np.finfo(np.float32).max)
            return spaces.Box(-most, most, array.shape[1:], kind)
    return PlainData(samples)


def _cast(space: Any, frame: Json) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _cast(part, frame[name]) for name, part in space.items()}
    return np.array(frame, space.dtype) if isinstance(space, spaces.Box) else frame


class ServedEnv(gymnasium.Env):
    def __init__(self, url: str, token: str | None) -> None:
        headers = {"Authorization": f"Bearer {token or os.environ.get(TOKEN_VARIABLE)}"}
        headers["Content-Type"] = "application/json"
        self._client = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)
        described = self._request("GET", "/v1/task")["action_space"]
        self._path = f"/v1/envs/{self._request('POST', '/v1/envs')['id']}"
        firsts = [self._begin(seed) for seed in range(_FRAMES_SAMPLED)]
        self.observation_space = _space_of([obs["frame"] for obs in firsts])
        if described is None:
            self.action_space = PlainData(firsts[0]["available_actions"])
        elif "n" in described:
            self.action_space = spaces.Discrete(described["n"], start=described["first"])
        else:
            # JSON has no infinity, so a bound that is absent comes as null.
            low, high = (np.array(described[side], np.float32) for side in ("low", "high"))
            self.action_space = spaces.Box(
                np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
            )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Json]]:
        super().reset(seed=seed)
        return self._shown(self._begin(int(self.np_random.integers(1 << 62))))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Json]]:
        reply = self._request("POST", f"{self._path}/step", {"action": action})
        (obs,) = reply["observations"]
        frame, info = self._shown(obs)
        terminated = obs["is_done"] and not reply["truncated"]
        return frame, obs["reward"], terminated, reply["truncated"], info | {"is_success": reply["solved"]}

    def close(self) -> None:
        if not self._client.is_closed:
            with suppress(InputError):  # The server may have gone first.
                self._request("DELETE", self._path)
            self._client.close()

    def _begin(self, seed: int) -> Json:
        return self._request("POST", f"{self._path}/reset", {"seed": seed})["observations"][0]

    def _shown(self, obs: Json) -> tuple[Any, dict[str, Json]]:
        return _cast(self.observation_space, obs["frame"]), obs["info"] | {
            "available_actions": obs["available_actions"]
        }

    def _request(self, method: str, path: str, body: Json = None) -> Json:
        content = b"" if body is None else msgspec.json.encode(body, enc_hook=lambda value: value.tolist())
        try:
            response = self._client.request(method, path, content=content)
        except httpx.TransportError as error:
            raise InputError(
                f"nothing answers at {self._client.base_url} ({error}). Start `playfield serve`."
            ) from error
        if response.is_error:
            raise InputError(response.json()["error"])
        return response.json() if response.content else None
