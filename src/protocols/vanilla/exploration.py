"""One call of RunController: a fresh controller plays the live game."""

from typing import Any

from harness import Allowance, Code, Episode, Fault, Json, Referee, Task
from protocols.vanilla.experience import Experience
from protocols.vanilla.live import Live, Recorded
from protocols.vanilla.settings import VanillaSettings
from protocols.vanilla.workspace.framework.ranges import format_ranges

_OWN_ENDINGS = ("controller_done", "plan_exhausted", "goal_achieved")
_FAULTS = ("controller_error", "controller_call_time_limit", "model_error")


def allowance(settings: VanillaSettings, seconds: float, name: str) -> Allowance:
    """`name` is the setting that `seconds` comes from."""
    names = ("protocol.execution.max_memory_mb", "controller.seconds_to_load", name)
    return Allowance(settings.execution.max_memory_mb, 60, seconds, names)


def fault_in(answer: Any) -> Fault | None:
    """An error that the driver caught; or an answer that no driver gives."""
    if not isinstance(answer, dict):
        return Fault("crash", "The code has interfered with its driver.")
    if (error := answer.get("error")) is None:
        return None
    error = error if isinstance(error, dict) else {}
    return Fault(kind if (kind := error.get("kind")) in ("timeout", "memory") else "crash", str(error.get("text")))


class Exploration(Referee):
    def __init__(self, task: Task, settings: VanillaSettings, experience: Experience, live: Live) -> None:
        self.task, self.settings, self.experience, self.live = task, settings, experience, live
        self.steps: list[Recorded] = []
        self.stop_reason: str | None = None
        self.details: dict[str, Json] = {}
        """More for the reply."""
        self._goal_achieved: bool | None = None

    def question(self, episode: Episode) -> dict[str, Json]:
        return {"obs": self.live.observation, "seconds": self.settings.execution.max_seconds_per_call}

    def actions(self, episode: Episode, answer: Json) -> list[Json]:
        if fault := fault_in(answer):
            raise fault
        if "action" in answer:
            return [] if self._task_has_ended() else [answer["action"]]
        self.stop_reason = answer["stop"] if answer.get("stop") in _OWN_ENDINGS else "controller_done"
        self._goal_achieved = None if answer.get("reached") is None else bool(answer["reached"])
        return []

    def check(self, episode: Episode) -> bool:
        self.steps.append(self.live.record_step())
        self.judge(self.steps[-1])
        limits, spent = self.task.settings.limits, self.task.budget.actions
        if episode.over or (episode.done and len(episode.actions) != limits.max_actions_per_episode):
            self.stop_reason = self.stop_reason or "environment_done"
        self._stop_at("limits.max_actions_per_episode", len(episode.actions), limits.max_actions_per_episode)
        self._stop_at("limits.max_actions_per_task", spent, limits.max_actions_per_task)
        most = self.settings.max_actions_per_RunController
        self._stop_at("protocol.max_actions_per_RunController", len(self.steps), most)
        return self.stop_reason is not None

    def judge(self, step: Recorded) -> None:
        """For a subclass: look at a step that was recorded, and perhaps set `stop_reason`."""

    def _stop_at(self, parameter: str, spent: int, limit: int | None) -> None:
        if self.stop_reason is None and limit is not None and spent >= limit:
            self.stop_reason = parameter.partition(".")[2]
            self.details["budget"] = {"parameter": parameter, "value": limit}

    def _task_has_ended(self) -> bool:
        if self.task.budget.stop_reason():
            self.stop_reason = "task_ended"
        return self.stop_reason is not None

    def carry_out(self, code: Code) -> dict[str, Json]:
        live, experience, execution = self.live, self.experience, self.settings.execution
        first_step, first_id = len(live.episode.actions), live.observation_id
        known, milestones = experience.count("observations"), len(live.milestones)
        name = "protocol.execution.max_seconds_per_RunController"
        ending = code.play(live.episode, self, allowance(self.settings, execution.max_seconds_per_RunController, name))
        if ending.fault and self.stop_reason in (None, *_OWN_ENDINGS):
            is_slow = ending.fault.outcome == "timeout"
            self.stop_reason = "controller_call_time_limit" if is_slow else "controller_error"
            if is_slow and name in ending.fault.message:
                self.details["budget"] = {"parameter": name, "value": execution.max_seconds_per_RunController}
            elif is_slow:
                one = "protocol.execution.max_seconds_per_call"
                self.details["budget"] = {"parameter": one, "value": execution.max_seconds_per_call}
        experience.set_facts(explorations=(number := experience.fact("explorations", 0) + 1))
        live.save()
        most, episode = self.settings.feedback.max_error_chars, live.episode
        # The names of a game's metrics hint at its rules.
        own = episode.game.metrics() if self.task.settings.problem.info_mode == "informative" else {}
        return {
            "status": "Incomplete" if self.stop_reason in _FAULTS else "Completed",
            "message": f"{len(self.steps)} real actions" + (", and the game is solved." if episode.solved else "."),
            "stop_reason": self.stop_reason,
            "exploration_id": number,
            "real_actions": len(self.steps),
            "actual_novel_observations": experience.count("observations") - known,
            "episode_id": live.episode_id,
            "first_step": first_step,
            "current_observation_id": live.observation_id,
            "observation_ids": format_ranges([first_id, *(step.after for step in self.steps)]),
            "transition_ids": format_ranges(step.transition for step in self.steps),
            "metrics": {"solved": episode.solved, "return": round(episode.total_reward, 9), **own},
            "new_milestones": live.milestones[milestones:],
            "goal_achieved": self._goal_achieved,
            "error": ending.fault and ending.fault.message[-most:],
            **({"output": ending.output[:most]} if ending.output else {}),
            **self.details,
        }
