"""A segment: games, a fresh worker, a budget, and perhaps a protocol's referee."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

from harness.engine.episode import Episode
from harness.engine.lanes import Steps
from harness.engine.worker import PENDING, Ending, Fault, Station, Worker
from harness.errors import InvalidAction
from harness.nesting import DEEPEST, is_too_deep
from harness.problem import Json


class Referee(ABC):
    """A protocol's part in a segment. The worker's `decide` is called in place of `act`."""

    @abstractmethod
    def question(self, episode: Episode) -> dict[str, Json]:
        """What the worker is told."""

    @abstractmethod
    def actions(self, episode: Episode, answer: Json) -> list[Json]:
        """What to play for an untrusted answer. Nothing ends the segment. May raise `Fault`."""

    @abstractmethod
    def check(self, episode: Episode) -> bool:
        """Called after each step. True ends the segment."""


@dataclass
class Segment:
    episodes: Sequence[Episode]
    """New or live. Several play in lockstep, through `act_batch`."""
    seed: int
    seconds: float
    referee: Referee | None = None
    faults: dict[int, Fault] = field(default_factory=dict)
    """The invalid action that ended an episode, by the episode's index."""
    playing: list[Episode] = field(default_factory=list)
    """The episodes that were still going when the worker ended."""

    def play(self, station: Station) -> Steps[Ending]:
        self.playing = list(self.episodes)
        with closing((yield from station.new_worker(self.seed))) as worker:
            try:
                methods = yield from worker.loaded()
                worker.allow(self.seconds)
                if self.referee:
                    yield from self._refereed(worker, self.referee)
                else:
                    yield from (self._in_lockstep if "act_batch" in methods else self._one_by_one)(worker)
            except Fault as fault:
                return (yield from worker.finish(fault))
            return (yield from worker.finish(None))

    def _one_by_one(self, worker: Worker) -> Steps[None]:
        if len(self.playing) > 1:
            raise Fault("crash", "This controller has no act_batch.")
        for episode in self.playing:
            worker.ask("act", episode.observe())
            while (answer := worker.answer((yield worker.wait))) is PENDING or self._apply(episode, answer):
                if answer is not PENDING:
                    worker.ask("act", episode.observe())
        self.playing = []

    def _refereed(self, worker: Worker, referee: Referee) -> Steps[None]:
        (episode,) = self.playing
        while self.playing:
            answer = yield from worker.call("decide", referee.question(episode))
            actions = referee.actions(episode, answer)
            if not actions or not self._apply(episode, {"plan": actions}):
                self.playing = []

    def _in_lockstep(self, worker: Worker) -> Steps[None]:
        apply = self._apply
        while playing := self.playing:
            answers = yield from worker.call("act_batch", [episode.observe() for episode in playing])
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
            if type(answer) is dict or type(answer) is list:
                return self._apply_plan(episode, _unwrap(episode, answer))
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


def _unwrap(episode: Episode, answer: dict[str, Json] | list[Json]) -> list[Json]:
    """Store an answer's notes, and return its actions."""
    if isinstance(answer, dict) and "notes" in answer:
        notes = answer.pop("notes")
        episode.attach("[notes nested too deep]" if is_too_deep(notes) else notes)
    if is_too_deep(answer):
        raise InvalidAction(f"The answer is nested more than {DEEPEST} deep.")
    if isinstance(answer, list):
        return [answer]
    if answer.keys() == {"stop"} and answer["stop"] is True:
        return []
    if answer.keys() == {"action"}:
        return [answer["action"]]
    if answer.keys() != {"plan"}:
        return [answer]
    if type(answer["plan"]) is not list or not answer["plan"]:
        raise InvalidAction(f"A plan must be a list of at least one action, not {reprlib.repr(answer['plan'])}.")
    return answer["plan"]
