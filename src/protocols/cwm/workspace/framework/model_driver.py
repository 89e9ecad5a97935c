"""Runs the world model and controller.py for the framework, in a sandbox. The controller sees States only."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

from framework import states
from framework.driver import Driver
from framework.observations import as_recorded, from_engine
from framework.patience import describe
from framework.planner import Planner
from framework.replaying import Replayer
from framework.world import World


class ModelDriver(Driver):
    def __init__(self) -> None:
        super().__init__()
        self._sizer, self._has_begun = states.Sizer(), False
        self._state: Any = None

    @cached_property
    def _world(self) -> World:
        return World()

    @cached_property
    def _replayer(self) -> Replayer:
        return Replayer(self._world, self.patience)

    def act(self, obs: dict[str, Any]) -> dict[str, Any]:
        """Scored: after the first observation, the controller has only what the model predicts."""
        if not self._has_begun:
            self._state, self._has_begun = self._world.initial(as_recorded(from_engine(obs))), True
        move: dict[str, Any] = self.scored_move(copy.deepcopy(self._state))
        if "plan" in move:
            self._state = self._world.step(self._state, as_recorded(move["plan"][0]))
        return move

    def live_move(self, question: dict[str, Any]) -> dict[str, Any]:
        """A move, with its prediction. The first also has the model's view of where the game stands."""
        answer: dict[str, Any] = {}
        if "first" in question:
            answer = self._modelled(lambda: self._carried(question))
        try:
            move = {} if "model_error" in answer else self.move(copy.deepcopy(self._state))
        except BaseException as error:
            move = {"error": describe(error)}
        if "action" in move:
            move |= self._modelled(lambda: self._predicted(move["action"]))
        return answer | move

    def _modelled(self, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        self.patience.calls += 1
        try:
            return work()
        except BaseException as error:
            return {"model_error": describe(error)}

    def _carry(self, question: dict[str, Any]) -> Any:
        self._state = self._world.initial(question["first"])
        for action in question["actions"]:
            self.patience.calls += 1
            self._state = self._world.step(self._state, action)
        return self._state

    def _carried(self, question: dict[str, Any]) -> dict[str, Any]:
        state = self._carry(question)
        return {"current": as_recorded(self._world.render(state)), "current_size": self._sizer.size(state)}

    def _predicted(self, action: Any) -> dict[str, Any]:
        self._state = self._world.step(self._state, as_recorded(action))
        return {"predicted": as_recorded(self._world.render(self._state)), "size": self._sizer.size(self._state)}

    def replay(self, question: dict[str, Any]) -> dict[str, Any]:
        def pieces() -> dict[str, Any]:
            replayed = []
            for piece in question["pieces"]:
                replayed.append(self._replayer.replay(piece, repeats=question["repeats"]))
                if replayed[-1].get("error", {}).get("kind") == "timeout" and question["repeats"]:
                    break  # Each further episode might take as long.
            return {"pieces": replayed}

        return self._watched(question, pieces)

    def inspect(self, question: dict[str, Any]) -> dict[str, Any]:
        return self._watched(question, lambda: self._replayer.inspect(question["first"], question["actions"]))

    def plan(self, question: dict[str, Any]) -> dict[str, Any]:
        def search() -> Any:
            start = self._carry(question)
            return Planner(self._world, self.patience, question["limits"], question["recorded"]).plan(start)

        return self._watched(question, search)

    def _watched(self, question: dict[str, Any], work: Callable[[], Any]) -> dict[str, Any]:
        self.patience.watch(question["seconds"])
        try:
            return dict(work())
        except BaseException as error:
            return {"error": describe(error)}
        finally:
            self.patience.rest()
