"""The engine's unit of play: one fresh worker on one or more games, with one allowance."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

from numpy import ndarray

from harness.engine.episode import Episode
from harness.engine.poll import Polled
from harness.engine.worker import PENDING, Fault, ForkServer, Worker, WorkerResult
from harness.errors import InvalidAction
from harness.problem import Json
from harness.sandbox._inside.observation import pack_together
from harness.util.text import DEEPEST, is_too_deep

_NUMBERS = frozenset({int, float})


class Referee(ABC):
    """A protocol's hooks into a segment: what the worker is asked, and when play ends.

    With a referee, the worker's `decide` is called in place of `act`.
    """

    @abstractmethod
    def question(self, episode: Episode) -> dict[str, Json]:
        """Return the argument of the worker's next call."""

    @abstractmethod
    def actions(self, episode: Episode, answer: Json) -> list[Json]:
        """Return the actions to play for an untrusted answer, or none to end the segment. It may raise `Fault`."""

    @abstractmethod
    def check(self, episode: Episode) -> bool:
        """Look at the episode after each step, and return whether the segment should end."""


@dataclass
class Segment:
    """A stretch of play by one fresh worker, with one allowance of CPU time."""

    episodes: Sequence[Episode]
    """The episodes, new or under way. Several play in lockstep, through `act_batch`."""
    seed: int
    seconds: float
    referee: Referee | None = None
    faults: dict[int, Fault] = field(default_factory=dict)
    """The invalid action that ended an episode, by the episode's index."""
    playing: list[Episode] = field(init=False)
    """The episodes that were still going when the worker ended."""
    last_asked: list[Episode] = field(init=False)
    """The episodes that were still going at the worker's last call."""

    def __post_init__(self) -> None:
        self.playing = self.last_asked = list(self.episodes)

    def play(self, server: ForkServer) -> Polled[WorkerResult]:
        """Play the episodes on from where they stand, in a fresh worker."""
        with closing((yield from server.new_worker(self.seed))) as worker:
            try:
                methods = yield from worker.loaded()
                worker.allow(self.seconds)
                if self.referee:
                    yield from self._with_referee(worker, self.referee)
                else:
                    yield from (self._in_lockstep if "act_batch" in methods else self._singly)(worker)
            except Fault as fault:
                return (yield from worker.finish(fault))
            return (yield from worker.finish(None))

    def _singly(self, worker: Worker) -> Polled[None]:
        if len(self.playing) > 1:
            raise Fault("crash", "This controller has no act_batch.")
        for episode in self.playing:
            while True:
                obs = episode.observe(arrays=True)
                if type(frame := obs["frame"]) is ndarray:
                    obs["frame"] = worker.pack(frame)
                if (answer := worker.ask("act", obs)) is PENDING:
                    answer = yield from worker.await_answer()
                if not self._apply(episode, answer):
                    break
        self.playing = []

    def _with_referee(self, worker: Worker, referee: Referee) -> Polled[None]:
        (episode,) = self.playing
        while self.playing:
            answer = yield from worker.call("decide", referee.question(episode))
            actions = referee.actions(episode, answer)
            if not actions or not self._apply(episode, {"plan": actions}):
                self.playing = []

    def _in_lockstep(self, worker: Worker) -> Polled[None]:
        apply = self._apply
        while playing := self.playing:
            self.last_asked = playing
            answers = yield from worker.call("act_batch", _observe_together(playing), len(playing))
            if type(answers) is not list or len(answers) != len(playing):
                raise Fault(
                    "invalid_action",
                    f"act_batch must return a list with one entry for each of its {len(playing)} observations, "
                    f"not {reprlib.repr(answers)}.",
                )
            self.playing = [episode for episode, answer in zip(playing, answers, strict=True) if apply(episode, answer)]

    def _apply(self, episode: Episode, answer: Json) -> bool:
        """Play one decision. Return whether the episode needs another."""
        try:
            if type(answer) is not int:
                if type(answer) is dict:
                    return self._apply_plan(episode, _unwrap(episode, answer))
                if type(answer) is list and not _NUMBERS.issuperset(map(type, answer)):
                    _refuse_if_too_deep(answer)
            episode.step(answer)
        except InvalidAction as error:
            self.faults[episode.index] = Fault("invalid_action", str(error))
            return False
        return not episode.done

    def _apply_plan(self, episode: Episode, plan: list[Json]) -> bool:
        first = len(episode.actions)
        try:
            for action in plan:
                episode.step(action)
                if (self.referee is not None and self.referee.check(episode)) or episode.done:
                    return False
            episode.stopped = not plan
            return bool(plan)
        finally:
            if len(episode.actions) - first > 1:
                episode.plans.append((first, len(episode.actions) - first))


def _observe_together(episodes: list[Episode]) -> list[Json]:
    """Return what `Episode.observe` gives for each, with a list for each field. That takes half the time."""
    frames, available_actions, infos = zip(*[episode.game.observe_arrays() for episode in episodes], strict=True)
    for info, episode in zip(infos, episodes, strict=True):
        info["steps_left"] = episode.steps_left
    rewards, numbers = [episode.reward for episode in episodes], [episode.index for episode in episodes]
    packed = pack_together(frames)
    return [packed is not None, frames if packed is None else packed, rewards, available_actions, infos, numbers]


def _refuse_if_too_deep(answer: Json) -> None:
    if is_too_deep(answer):
        raise InvalidAction(f"The answer is nested more than {DEEPEST} deep.")


def _unwrap(episode: Episode, answer: dict[str, Json]) -> list[Json]:
    """Store an answer's notes, and return its actions."""
    if "notes" in answer:
        notes = answer.pop("notes")
        episode.attach("[notes nested too deep]" if is_too_deep(notes) else notes)
    _refuse_if_too_deep(answer)
    if answer.keys() == {"stop"} and answer["stop"] is True:
        return []
    if answer.keys() == {"action"}:
        return [answer["action"]]
    if answer.keys() != {"plan"}:
        return [answer]
    if type(answer["plan"]) is not list or not answer["plan"]:
        raise InvalidAction(f"A plan must be a list of at least one action, not {reprlib.repr(answer['plan'])}.")
    return answer["plan"]
