"""Independent handles on training episodes. Only the server's event loop touches them."""

from itertools import count

import msgspec
from fastapi import APIRouter, HTTPException, Response

from harness.engine.episode import Episode
from harness.errors import InvalidAction, Refusal
from harness.problem import Json
from harness.running.budget import Budget
from harness.running.training import Training
from harness.server.schemas import EnvironmentReply, ResetRequest, StepRequest, StepsRequest

MOST_HANDLES = 1024


class Environments:
    def __init__(self, training: Training, budget: Budget) -> None:
        self._training, self._budget = training, budget
        self._episodes: dict[int, Episode] = {}  # The least recently used comes first.
        self._ids = count()

    def add_routes(self, router: APIRouter) -> None:
        # Routes are tried in order, so the busiest is first.
        for method, path, endpoint in (
            ("POST", "/{id}/step", self.step),
            ("POST", "/{id}/steps", self.steps),
            ("POST", "/{id}/reset", self.reset),
            ("POST", "", self.create),
            ("GET", "/{id}", self.current),
        ):
            router.add_api_route(f"/v1/envs{path}", endpoint, methods=[method], response_model=EnvironmentReply)
        router.add_api_route("/v1/envs/{id}", self.release, methods=["DELETE"], status_code=204)

    async def create(self, body: ResetRequest | None = None) -> Response:
        """Open a handle on a new training episode."""
        if len(self._episodes) >= MOST_HANDLES:  # Scripts seldom close theirs, so the stalest goes.
            self._training.retire(self._episodes.pop(next(iter(self._episodes))))
        return self._begin(next(self._ids), body)

    async def reset(self, id: int, body: ResetRequest | None = None) -> Response:
        """Begin another training episode."""
        ended = self._find(id)
        reply = self._begin(id, body)
        self._training.retire(ended)
        return reply

    async def current(self, id: int) -> Response:
        """The current observation. It costs no action."""
        episode = self._find(id)
        return _reply(id, episode, [episode.observe()])

    async def step(self, id: int, body: StepRequest) -> Response:
        """Play one action."""
        return self._play(id, [body.action])

    async def steps(self, id: int, body: StepsRequest) -> Response:
        """Play actions until they run out or the episode ends."""
        return self._play(id, body.actions)

    async def release(self, id: int) -> None:
        """Close a handle."""
        if id in self._episodes:
            self._training.retire(self._episodes.pop(id))

    def close(self) -> None:
        while self._episodes:
            self._training.retire(self._episodes.popitem()[1])
        for name in ("_training", "_budget"):  # See `Api.close`.
            vars(self).pop(name, None)

    def _begin(self, id: int, body: ResetRequest | None) -> Response:
        self._budget.check_open()
        self._episodes[id] = episode = self._training.episode(body.seed if body else None)
        return _reply(id, episode, [episode.observe()])

    def _find(self, id: int) -> Episode:
        if id not in self._episodes:
            raise HTTPException(
                404,
                f"there is no environment {id}: it was closed, or {MOST_HANDLES} others were used since. "
                "Open one with make_env(), or POST /v1/envs.",
            )
        self._episodes[id] = episode = self._episodes.pop(id)
        return episode

    def _play(self, id: int, actions: list[Json]) -> Response:
        episode, budget = self._find(id), self._budget
        if episode.done:
            raise Refusal("the episode is over. Call reset() to begin another.")
        observations: list[Json] = []
        try:
            for action in actions:
                budget.check_action()
                episode.step(action)
                budget.actions += 1
                observations.append(episode.observe())
                if episode.done:
                    break
        except InvalidAction as error:
            raise HTTPException(422, f"{error} Actions played before it: {len(observations)}.") from error
        finally:
            self._training.count_play(episode)
        return _reply(id, episode, observations)


def _reply(id: int, episode: Episode, observations: list[Json]) -> Response:
    ends = {"solved": episode.solved and episode.done, "truncated": episode.done and not episode.over}
    content = msgspec.json.encode({"id": id, "steps": len(episode.actions), **ends, "observations": observations})
    return Response(content, media_type="application/json")
