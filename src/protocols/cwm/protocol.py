"""The cwm protocol: vanilla, with a world model between the controller and the game."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import Code, Files, InputError, Json, Problem, Refusal, python_files
from protocols.cwm import examples, prompt
from protocols.cwm.accuracy import accuracy
from protocols.cwm.acting import Acting
from protocols.cwm.panels import WORLD_MODEL
from protocols.cwm.planning import plan
from protocols.cwm.settings import CwmSettings
from protocols.cwm.suitability import objection
from protocols.cwm.validation import Validator
from protocols.vanilla import prompt as vanilla_prompt
from protocols.vanilla.docstrings import require_docstring
from protocols.vanilla.prompt import RUN
from protocols.vanilla.protocol import CONTROLLER, Reply, Vanilla

MODELING, ACTING = "Modeling", "Acting"
_FOLDER, _GOAL = "world_model", "goal.py"
_UNPREDICTABLE = {
    "observation_determinism_violation": "one history has led to two different observations",
    "initial_observation_mismatch": "the same start has given two different first observations",
}


class Cwm(Vanilla[CwmSettings]):
    """As vanilla, but the agent acts through a world model that it writes as code, and that must predict every step."""

    settings_class = CwmSettings
    panels = (*Vanilla.panels, WORLD_MODEL)
    driver = "from framework.model_driver import ModelDriver as get_controller\n"

    @classmethod
    def check_problem(cls, settings: CwmSettings, problem: Problem[Any], start: Callable[[int], Json]) -> None:
        if reason := objection(problem, start, starts_vary=settings.vary_starts):
            raise InputError(f"cwm cannot model {problem.task}, as {reason}. Use protocol=vanilla, or another setting.")

    def files(self) -> Files:
        files = {**super().files(), **python_files(Path(__file__).parent / "workspace")}
        if not self.settings.workspace_helpers_enabled:
            del files["framework/cwm_env.py"]
        return files

    def method(self) -> list[str]:
        controller = vanilla_prompt.controller(self.task, self.settings, "your model's State, and never an observation")
        return [*filter(None, [prompt.model(self.task, self.settings), controller, prompt.tools(self.settings)])]

    def phase(self) -> Reply:
        return {"phase": self.experience.fact("phase", MODELING), "cwm_version": self.experience.fact("version")}

    def next_step(self) -> str:
        if self.phase()["phase"] == MODELING:
            return f"You are in Modeling: mend world_model/ and run `{RUN} UpdateCodeWorldModel`"
        return f"You are in Acting: write controller.py and run `{RUN} RunController`"

    def own_commands(self) -> dict[str, Any]:
        planner = {"PlanInCWM": self._plan} if self.settings.planner.enabled else {}
        return {"UpdateCodeWorldModel": self._update, **planner, **super().own_commands()}

    def settle(self) -> None:
        super().settle()
        experience = self.experience
        if not self.settings.vary_starts and experience.episode(self.live.episode_id).first != 1:
            experience.set_facts(unpredictable="initial_observation_mismatch")
            experience.commit()
        # No model could be accepted, which is the game's fault and so no score.
        if reason := experience.fact("unpredictable"):
            self.task.budget.fail(
                reason, f"cwm cannot model this game: {_UNPREDICTABLE[reason]}. Use protocol=vanilla."
            )

    def _switch(self, phase: str) -> Reply:
        if (before := self.phase()["phase"]) == phase:
            return {}
        self.experience.set_facts(phase=phase)
        return {"phase_change": {"from": before, "to": phase, "next_step": f"{self.next_step()}."}}

    def _model_files(self) -> dict[str, bytes]:
        """`model_parser.py` is an older name for the second."""
        stem = self.task.workspace / _FOLDER / "model"
        # Unlike `Path.exists`, this raises nothing for a folder that the agent has locked or linked.
        is_older = os.path.lexists(f"{stem}_parser.py") and not os.path.lexists(f"{stem}_initial_state.py")
        names = ("state", "parser" if is_older else "initial_state", "transition", "render")
        return self.task.read_code([f"{_FOLDER}/model_{name}.py" for name in names], also_in=_FOLDER)

    def _accepted(self) -> Code | None:
        name = self.experience.fact("model")
        return self.task.load_code(name) if name else None

    def _update(self) -> Reply:
        code = self.freeze(self._model_files())
        reply = Validator(self.settings, self.experience).validate(code, self._accepted)
        if reply["status"] == "Accepted":
            self.experience.set_facts(model=code.name, version=self.experience.fact("version", 0) + 1)
            reply |= self._switch(ACTING)
        return reply | {"cwm_version": self.phase()["cwm_version"], "code": code.name}

    def _with_the_model(self, entry: str, purpose: str) -> Code:
        if (accepted := self._accepted()) is None or self.phase()["phase"] != ACTING:
            raise Refusal(f"this needs an accepted model. {self.next_step()}.")
        model, own = self._model_files(), self.task.read_code([entry], also_in=_FOLDER)
        then, now = accepted.files(), self.frozen_form(model)
        if changed := sorted(name for name in then | now if then.get(name) != now.get(name)):
            raise Refusal(
                f"the model has changed since version {self.phase()['cwm_version']} was accepted, in "
                f"{', '.join(changed[:5])}. Put it back, or run `{RUN} UpdateCodeWorldModel`."
            )
        require_docstring(entry, own[entry], purpose)
        return self.freeze(own | model)

    def controller_code(self) -> Code:
        return self._with_the_model(CONTROLLER, "the experiment")

    def explore(self, code: Code) -> Reply:
        acting = Acting(self.task, self.settings, self.experience, self.live)
        reply = acting.carry_out(code)
        if acting.stop_reason in _UNPREDICTABLE:
            self.experience.set_facts(unpredictable=acting.stop_reason)
        elif acting.failure:
            reply |= self._switch(MODELING)
            self.experience.commit()  # The model runs again below, and a kill then must not leave it in Acting.
            (reply["counterexample"],) = acting.validator.counterexamples(
                [acting.failure], code, None, acting.predicted
            )
        return reply

    def _plan(self) -> Reply:
        code = self._with_the_model(_GOAL, "the goal")
        self.require_an_open_episode()
        return plan(code, self.settings, self.experience, self.live)

    def example_commands(self) -> list[str]:
        return examples.example_commands(self.task, self.settings.planner.enabled, self.example_ending)

    def metrics(self) -> Reply:
        return super().metrics() | {"cwm_versions": self.experience.fact("version", 0)}

    def final_figures(self, rows: Iterator[Reply]) -> Reply:
        return self.metrics() | accuracy(self.task, self.settings, self._accepted(), rows)
