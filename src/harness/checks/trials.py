"""Short games of a problem, for the conformance check. Run as a script, it plays them in a new process."""

import hashlib
import json
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from random import Random
from typing import Any

from harness import plugins
from harness.config import load_settings
from harness.engine.episode import Episode
from harness.problem import Json, Problem
from harness.splits.key import Key
from harness.splits.splitting import Splits

KEY = Key("conformance")
GAMES, STEPS = 4, 40


@dataclass
class Trial:
    start: Json
    noise_seed: int
    observations: list[Json] = field(default_factory=list)
    """As they were handed over."""
    texts: list[str] = field(default_factory=list)
    """Each of them as JSON, at that moment."""
    row: dict[str, Json] = field(default_factory=dict)


def problems_of(overrides: Sequence[str]) -> list[Problem[Any]]:
    settings = load_settings(overrides).problem
    return [plugins.load("problem", settings.name)(settings, task) for task in settings.tasks]


def play_trials(problem: Problem[Any], splits: Splits) -> list[Trial]:
    """Random available actions, from the first training starts."""
    trials, rng = [], Random(0)
    for number, draw in enumerate(islice(splits.listed("train"), GAMES)):
        trial = Trial(draw.start, noise_seed=number)
        episode = Episode(problem, trial.start, trial.noise_seed, STEPS, number)
        with closing(episode.game):
            while True:
                trial.observations.append(obs := episode.observe())
                trial.texts.append(json.dumps(obs, default=repr))
                if episode.done:
                    break
                episode.step(rng.choice(obs["available_actions"]))
            trial.row = episode.record(None)
        trials.append(trial)
    return trials


def fingerprint(splits: Splits, trials: list[Trial]) -> str:
    listed = [(draw.start, draw.identity, draw.family) for draw in islice(splits.listed("test"), GAMES)]
    return hashlib.sha256(
        json.dumps([listed, [(one.texts, one.row) for one in trials]], default=repr).encode()
    ).hexdigest()


if __name__ == "__main__":
    (chosen,) = (problem for problem in problems_of(sys.argv[2:]) if problem.task == sys.argv[1])
    its_splits = Splits(chosen, KEY)
    print(fingerprint(its_splits, play_trials(chosen, its_splits)))
