"""The live game. Every step of it is recorded, and after an interruption it is rebuilt from that record."""

import time
from collections import Counter
from dataclasses import dataclass
from random import Random

from harness import Episode, InputError, Json, Task
from protocols.vanilla.experience import FILE, Experience, extend_history
from protocols.vanilla.settings import VanillaSettings
from protocols.vanilla.workspace.framework.observations import digest, encode, from_engine

_SECONDS_BETWEEN_COMMITS = 1


def observe(episode: Episode) -> dict[str, Json]:
    return from_engine(episode.observe() | {"is_done": episode.over})


@dataclass(frozen=True)
class Recorded:
    """One real step."""

    before: int
    action: Json
    after: int
    transition: int
    earlier_outcome: int
    """Where the same first observation and actions led the first time."""


class Live:
    episode: Episode
    episode_id: int
    observation: dict[str, Json]
    observation_id: int
    observation_digest: bytes
    _history: bytes

    def __init__(self, task: Task, settings: VanillaSettings, experience: Experience) -> None:
        self._task, self._settings, self._experience = task, settings, experience
        self._committed = time.monotonic()
        self.milestones: list[str] = experience.fact("milestones", [])
        if experience.count("episodes"):
            self._rebuild()
        elif task.budget.actions:  # Or the actions that were spent would be forgiven.
            raise InputError(
                f"{task.protocol_folder / FILE} has lost what was played. Put it back, or start a new run."
            )
        else:
            experience.set_facts(collecting_seconds=0)
            self._begin("initial")
        task.budget.actions = experience.total_steps() + experience.fact("resets", 0)
        if (seconds := experience.fact("collecting_seconds")) is not None:
            self._collect(seconds)

    def reset(self, started_by: str) -> None:
        self._note_progress()
        self.episode.game.close()
        self._begin(started_by)

    def record_step(self) -> Recorded:
        """Take note of the step that the episode has just made."""
        experience, episode, before = self._experience, self.episode, self.observation_id
        self._task.budget.actions += 1
        self._see()
        action = encode(episode.actions[-1]).decode()
        transition = experience.add_step(self.episode_id, len(episode.actions), before, action, self.observation_id)
        self._history = extend_history(self._history, action)
        earlier = experience.first_outcome(self._history, self.observation_id)
        self.milestones += [one for one in self.observation["info"].get("milestones", []) if one not in self.milestones]
        if episode.solved and experience.fact("actions_to_first_solve") is None:
            experience.set_facts(actions_to_first_solve=self._task.budget.actions)
        if time.monotonic() - self._committed > _SECONDS_BETWEEN_COMMITS:
            self.save()
        return Recorded(before, episode.actions[-1], self.observation_id, transition, earlier)

    def save(self) -> None:
        self._note_progress()
        self._experience.commit()
        self._committed = time.monotonic()

    def _note_progress(self) -> None:
        episode, experience = self.episode, self._experience
        metrics = episode.game.metrics()
        experience.update_episode(self.episode_id, len(episode.actions), episode.solved, episode.total_reward, metrics)
        experience.set_facts(milestones=self.milestones)

    def sums(self, without: int | None = None) -> dict[str, float]:
        """The game's own metrics, summed over the episodes that were played."""
        sums: Counter[str] = Counter()
        for stored in self._experience.episodes():
            sums.update(stored.metrics if stored.n_steps and stored.id != without else {})
        return dict(sums)

    def _see(self) -> None:
        self.observation = observe(self.episode)
        self.observation_id, self.observation_digest = self._experience.add_observation(self.observation)

    def _begin(self, started_by: str) -> None:
        # Numbered, so that a run that was interrupted meets the same starts as one that was not.
        number, task = self._experience.count("episodes"), self._task
        if number and not self._settings.vary_starts:
            first = self._experience.episode(1)
            self.episode = episode = task.rebuilt_episode(first.start, (first.noise_seed + number) % (1 << 32))
        else:
            self.episode = episode = task.training_episode(task.settings.seed * 1_000_003 + number)
        self._see()
        self._history = self.observation_digest
        self.episode_id = self._experience.add_episode(
            started_by, episode.start, episode.noise_seed, self.observation_id
        )
        self.save()

    def _collect(self, seconds_spent: float) -> None:
        """After an interruption it goes on with the choices that it would have made."""
        settings, experience, limits = self._settings, self._experience, self._task.settings.limits
        rng, began = Random(self._task.settings.seed), time.monotonic() - seconds_spent
        for step in experience.steps(self.episode_id):
            rng.choice(experience.observation(step[2])["available_actions"])
        most = min(settings.max_actions_per_initial_collection, limits.max_actions_per_task or 1 << 62)
        while len(self.episode.actions) < most and not self.episode.done:
            is_enough = experience.count("observations") >= settings.n_unique_observations_in_initial_collection
            if is_enough or (seconds := time.monotonic() - began) > settings.max_seconds_per_initial_collection:
                break
            experience.set_facts(collecting_seconds=seconds)
            self.episode.step(rng.choice(self.observation["available_actions"]))
            self.record_step()
        experience.set_facts(collecting_seconds=None)
        self.save()

    def _rebuild(self) -> None:
        experience = self._experience
        self.episode_id = experience.count("episodes")
        stored, steps = experience.episode(self.episode_id), experience.steps(self.episode_id)
        self.episode = episode = self._task.rebuilt_episode(stored.start, stored.noise_seed)
        self._history = experience.digest_and_size(stored.first)[0]
        self._require(self._history)
        for step, action in zip(steps, experience.actions(self.episode_id), strict=True):
            episode.step(action)
            self._require(step[5])
            self._history = extend_history(self._history, step[3])
        self._see()

    def _require(self, recorded: bytes) -> None:
        if digest(encode(observe(self.episode))) != recorded:
            step = len(self.episode.actions)
            raise InputError(f"the live game does not replay as recorded, at step {step}. Put back what it began with.")
