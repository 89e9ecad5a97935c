"""Runs controller.py for the framework, in a sandbox: on the live game through `decide`, and scored through `act`."""

import importlib
from collections import deque
from typing import Any

from framework.observation import Obs
from framework.observations import as_recorded, from_engine
from framework.patience import Patience, describe


class Driver:
    def __init__(self) -> None:
        self.patience = Patience()
        self._controller: Any = None
        self._planned: deque[Any] = deque()
        self._notes: dict[str, Any] = {}

    def act(self, obs: dict[str, Any]) -> dict[str, Any]:
        return self.scored_move(Obs(from_engine(obs)))

    def scored_move(self, seen: Any) -> dict[str, Any]:
        move = self.move(seen)
        notes, self._notes = self._notes, {}
        return {"stop": True} if "stop" in move else {"plan": [move["action"]], **notes}

    def decide(self, question: dict[str, Any]) -> dict[str, Any]:
        self.patience.watch(question["seconds"])
        try:
            return self.live_move(question)
        except BaseException as error:
            return {"error": describe(error)}
        finally:
            self.patience.rest()

    def live_move(self, question: dict[str, Any]) -> dict[str, Any]:
        return self.move(Obs(question["obs"]))

    def load(self) -> None:
        self.patience.calls += 1
        self._controller = importlib.import_module("controller").get_controller()
        if not callable(getattr(self._controller, "act", None)):
            raise TypeError("get_controller() must return an object with act and is_done")

    def move(self, seen: Any) -> dict[str, Any]:
        """The next `action`, or why to `stop`."""
        if self._controller is None:
            self.load()
        if self._ask("is_done", seen):
            reached = self._ask("objective_reached", seen)
            reason = "plan_exhausted" if getattr(self._controller, "plan_exhausted", False) else "controller_done"
            return {"stop": "goal_achieved" if reached else reason, "reached": reached}
        if not self._planned:
            self.patience.calls += 1
            self._planned += as_recorded(self._actions_in(self._controller.act(seen)))
        return {"action": self._planned.popleft()}

    def _ask(self, method: str, seen: Any) -> bool | None:
        self.patience.calls += 1
        answer = getattr(self._controller, method, lambda _: None)(seen)
        return None if answer is None else bool(answer)

    def _actions_in(self, answer: Any) -> list[Any]:
        if isinstance(answer, dict) and "notes" in answer:
            answer = dict(answer)
            self._notes = {"notes": answer.pop("notes")}
        if not isinstance(answer, dict) or answer.keys() not in ({"plan"}, {"action"}):
            return [answer]
        if not (actions := [answer["action"]] if "action" in answer else list(answer["plan"])):
            raise ValueError("a plan must have at least one action")
        return actions
