"""A segment: games, a fresh worker, a budget, and an optional check after each step."""

import reprlib
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from harness.engine.episode import Episode
from harness.engine.lanes import Steps
from harness.engine.worker import PENDING, Ending, Fault, Station, Worker
from harness.errors import InvalidAction
from harness.nesting import DEEPEST, is_too_deep
from harness.problem import Json


@dataclass
class Segment:
    episodes: Sequence[Episode]
    """New or live. Several play in lockstep, through `act_batch`."""
    seed: int
    seconds: float
    check: Callable[[Episode], bool] | None = None
    """Called after each step. True takes the episode out of the segment, over or not."""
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
        return not ((self.check is not None and self.check(episode)) or episode.done)

    def _apply_plan(self, episode: Episode, plan: list[Json]) -> bool:
        first = len(episode.actions)
        try:
            for action in plan:
                episode.step(action)
                if (self.check is not None and self.check(episode)) or episode.done:
                    return False
            return True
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
    if answer.keys() == {"action"}:
        return [answer["action"]]
    if answer.keys() != {"plan"}:
        return [answer]
    if type(answer["plan"]) is not list or not answer["plan"]:
        raise InvalidAction(f"A plan must be a list of at least one action, not {reprlib.repr(answer['plan'])}.")
    return answer["plan"]
