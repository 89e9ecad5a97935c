"""RunController under cwm: each real action is predicted first, and the first wrong prediction ends the call."""

from harness import Episode, Json, Task, is_too_deep
from protocols.cwm.settings import CwmSettings
from protocols.cwm.validation import Failure, Validator
from protocols.vanilla.experience import Experience
from protocols.vanilla.exploration import Exploration, fault_in
from protocols.vanilla.live import Live, Recorded
from protocols.vanilla.workspace.framework.observations import digest, encode


def history(experience: Experience, live: Live) -> dict[str, Json]:
    """What the model needs to come to the live game's State."""
    return {"first": experience.observation(experience.episode(live.episode_id).first), "actions": live.episode.actions}


class Acting(Exploration):
    def __init__(self, task: Task, settings: CwmSettings, experience: Experience, live: Live) -> None:
        super().__init__(task, settings, experience, live)
        self.validator = Validator(settings, experience)
        self.failure: Failure | None = None
        self.predicted: Json = None
        self._size: Json = None
        self._has_begun = False

    def question(self, episode: Episode) -> dict[str, Json]:
        """No observation but the episode's first is ever sent."""
        seconds = {"seconds": self.settings.execution.max_seconds_per_call}
        return seconds if self._has_begun else seconds | history(self.experience, self.live)

    def actions(self, episode: Episode, answer: Json) -> list[Json]:
        if isinstance(answer, dict):
            if not self._has_begun and ("current" in answer or "action" in answer):
                self.predicted, self._size = answer.get("current"), answer.get("current_size")
                if not self._compare():
                    return []
            if fault := fault_in({"error": answer.get("model_error")}):
                self.stop_reason = "model_error"
                raise fault
            self.predicted, self._size = answer.get("predicted"), answer.get("size")
        self._has_begun = True
        return super().actions(episode, answer)

    def judge(self, step: Recorded) -> None:
        if step.earlier_outcome != step.after:
            self.stop_reason = "observation_determinism_violation"
            self.details["conflicting_observation_ids"] = [step.earlier_outcome, step.after]
        else:
            self._compare()

    def _compare(self) -> bool:
        live, step = self.live, len(self.live.episode.actions)
        size = self._size if type(self._size) is int else 1 << 30
        if is_too_deep(self.predicted) or digest(encoded := encode(self.predicted)) != live.observation_digest:
            self.failure = Failure("prediction_mismatch" if step else "reconstruction_mismatch", live.episode_id, step)
        elif self.validator.is_too_large(size, len(encoded)):
            self.failure = self.validator.too_large(live.episode_id, step, size, len(encoded))
        if self.failure:
            self.stop_reason = self.failure.name
        return self.failure is None
