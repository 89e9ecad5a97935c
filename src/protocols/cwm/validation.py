"""Checks a model against all recorded experience."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

from harness import Code, Fault, Json, is_too_deep
from protocols.cwm.differences import differences
from protocols.cwm.predictions import Call, Trial, predict
from protocols.cwm.settings import CwmSettings
from protocols.vanilla.experience import Experience, Step, StoredEpisode, actions_of
from protocols.vanilla.exploration import allowance, fault_in
from protocols.vanilla.workspace.framework.observations import digest, encode

Reply = dict[str, Json]


@dataclass(frozen=True)
class Failure:
    name: str
    episode: int
    step: int
    message: str | None = None


class Validator:
    def __init__(self, settings: CwmSettings, experience: Experience) -> None:
        self._settings, self._experience = settings, experience
        self._mean_size = experience.mean_size()

    def is_too_large(self, state: int, observation: int) -> bool:
        settings = self._settings
        limit = settings.threshold_max_state_obs_size_ratio * max(observation, self._mean_size)
        return state > settings.max_state_bytes_always_allowed and state >= limit

    def validate(self, code: Code, previous: Callable[[], Code | None]) -> Reply:
        checked = {"episodes": 0, "steps": 0}
        sizes = {"state_bytes": 0, "observation_bytes": 0, "largest_state_bytes": 0}
        failures: dict[bytes, Failure] = {}
        calling = self._calling(code)  # It asks the store, which from here on is the reader's.
        try:
            with self._trials() as trials, calling as call:
                seconds = self._settings.execution.max_seconds_per_call
                for trial in predict(call, trials, seconds, repeats=True):
                    if failure := self._judge(trial, checked, sizes):
                        # Episodes with the same history up to here fail for the same reason.
                        history = encode([trial.observed.hex()[:24], trial.actions[: failure.step]])
                        failures.setdefault(history, failure)
        except Fault as fault:
            error = fault.message[-self._settings.feedback.max_error_chars :]
            return {"status": "Incomplete", "checked": checked, "error_kind": fault.outcome, "error": error}
        counts = Counter(failure.name for failure in failures.values())
        ratio = sizes["state_bytes"] / max(1, sizes["observation_bytes"])
        is_large = sizes["largest_state_bytes"] > self._settings.max_state_bytes_always_allowed
        why: Reply = {}
        if is_large and ratio >= (most := self._settings.threshold_max_state_obs_size_ratio):
            counts["compression_ratio"] = counts["compression_ratio"] or 1
            why["message"] = f"The States total {ratio:.2f} of the observations' size, and must be under {most:g}."
        earliest = sorted(failures.values(), key=lambda failure: failure.step)
        shown = earliest[: self._settings.feedback.max_counterexamples]
        return {
            "status": "Refused" if counts else "Accepted",
            **why,
            "checked": checked,
            "failures": dict(counts),
            "counterexamples": self.counterexamples(shown, code, previous()) if shown else [],
            "state_size": sizes | {"ratio": round(ratio, 4)},
        }

    def _calling(self, code: Code) -> AbstractContextManager[Call]:
        execution, name = self._settings.execution, "protocol.execution.max_seconds_per_UpdateCodeWorldModel"
        scaled = execution.max_seconds_per_UpdateCodeWorldModel_per_1000_steps * self._experience.total_steps() / 1000
        return code.calling(
            allowance(self._settings, max(execution.max_seconds_per_UpdateCodeWorldModel, scaled), name)
        )

    @contextmanager
    def _trials(self) -> Iterator[Iterator[Trial]]:
        """They are read from the store while the sandbox starts, and the model works on earlier ones."""
        reader = ThreadPoolExecutor(1)
        try:
            yield reader.map(self._trial, self._experience.episodes())
        finally:
            reader.shutdown(cancel_futures=True)

    def _trial(self, episode: StoredEpisode) -> Trial:
        experience = self._experience
        steps, (first, size) = experience.steps(episode.id), experience.digest_and_size(episode.first)
        observed, sizes = first + b"".join([step[5] for step in steps]), [size, *[step[6] for step in steps]]
        return Trial((episode.id, sizes), experience.observation(episode.first), actions_of(steps), observed)

    def _judge(self, trial: Trial, checked: dict[str, int], totals: dict[str, int]) -> Failure | None:
        episode, observation_sizes = trial.label
        wrong = trial.divergence()
        if trial.fault and (wrong is None or trial.fault.outcome == "timeout"):
            raise Fault(
                trial.fault.outcome, f"{trial.fault.message}\nIn episode {episode}, at step {len(trial.sizes)}."
            )
        sizes = trial.sizes[:wrong]
        checked["episodes"] += 1
        checked["steps"] += max(0, len(sizes) - 1) if wrong is None else wrong
        totals["state_bytes"] += sum(sizes)
        totals["observation_bytes"] += sum(observation_sizes[: len(sizes)])
        totals["largest_state_bytes"] = max(totals["largest_state_bytes"], largest := max(sizes, default=0))
        if wrong is not None:
            return Failure("prediction_mismatch" if wrong else "reconstruction_mismatch", episode, wrong)
        if trial.not_repeatable:
            return Failure("non_deterministic_model", episode, len(sizes), trial.not_repeatable)
        if self.is_too_large(largest, 0):
            for step, size in enumerate(sizes):
                if self.is_too_large(size, observation_sizes[step]):
                    return self.too_large(episode, step, size, observation_sizes[step])
        return None

    def too_large(self, episode: int, step: int, state: int, observation: int) -> Failure:
        message = f"The State has {state} bytes, and the observation {observation}. Keep less in it."
        return Failure("compression_ratio", episode, step, message)

    def counterexamples(
        self, failures: list[Failure], code: Code, previous: Code | None, predicted: Json = None
    ) -> list[Reply]:
        """Store a diagnostic for each. `predicted` is what the model gave at the time, where that is known."""
        views = self._inspect(code, failures)
        earlier = self._inspect(previous, failures) if previous and previous.name != code.name else None
        made = []
        for number, failure in enumerate(failures):
            example, view = self._place(failure), views[number]
            if predicted is not None:
                view["predicted"] = _shallow(predicted)
            observed = self._experience.observation(example["observation_id"])
            was_right = earlier is not None and _is_same(earlier[number]["predicted"], observed)
            is_mismatch = failure.name.endswith("mismatch")
            example |= {"explained_by_previous_version": was_right and is_mismatch}
            if is_mismatch:
                example["differences"] = differences(view["predicted"], observed, self._settings.feedback)
            if failure.message or (is_mismatch and not example["differences"]):
                example["message"] = failure.message or "Played again, it was right: it depends on more than its input."
            made.append(example | {"diagnostic_id": self._experience.add_diagnostic(example | view)})
        return made

    def _place(self, failure: Failure) -> Reply:
        where = {"failure": failure.name, "episode_id": failure.episode, "step": failure.step}
        if not failure.step:
            first = self._experience.episode(failure.episode).first
            return where | {"from_observation_id": None, "action": None, "observation_id": first, "transition_id": None}
        steps: list[Step] = self._experience.steps(failure.episode, failure.step - 1, 1)
        ((_, transition, before, _, after, _, _),) = steps
        ids = {"from_observation_id": before, "action": actions_of(steps)[0], "observation_id": after}
        return where | ids | {"transition_id": transition}

    def _inspect(self, code: Code, failures: list[Failure]) -> list[Reply]:
        views: list[Reply] = [dict.fromkeys(("predicted", "state_before", "state_after")) for _ in failures]
        if failures:
            # The verdict stands without these, so a fault here only leaves them empty.
            with suppress(Fault), self._calling(code) as call:
                for view, failure in zip(views, failures, strict=True):
                    answer = self._ask(call, failure)
                    view |= {} if fault_in(answer) else {name: _shallow(answer.get(name)) for name in view}
        return views

    def _ask(self, call: Call, failure: Failure) -> Json:
        experience, seconds = self._experience, self._settings.execution.max_seconds_per_call
        first = experience.observation(experience.episode(failure.episode).first)
        actions = actions_of(experience.steps(failure.episode, 0, failure.step))
        return call("inspect", {"first": first, "actions": actions, "seconds": seconds})


def _is_same(predicted: Json, observed: Json) -> bool:
    return digest(encode(predicted)) == digest(encode(observed))


def _shallow(value: Json) -> Json:
    return "[nested too deep]" if is_too_deep(value) else value
