"""How well the last accepted model predicts episodes that it has never seen.

Validation can be passed by learning the recorded steps by heart. This cannot.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from random import Random

from harness import Code, Fault, Json, Task, progress
from protocols.cwm.predictions import Trial, predict
from protocols.cwm.settings import CwmSettings
from protocols.vanilla.exploration import allowance
from protocols.vanilla.live import observe
from protocols.vanilla.workspace.framework.observations import as_recorded, digest, encode

RANDOM_STEPS, _FEWEST_RANDOM_EPISODES = 100, 20


def accuracy(task: Task, settings: CwmSettings, model: Code | None, rows: Iterable[dict[str, Json]]) -> dict[str, Json]:
    """From each of the final's starts: random actions, which are the same for every model; and the final's own."""
    played = [(row["start"], row["noise_seed"], row["actions"]) for row in rows]
    rounds = -(-_FEWEST_RANDOM_EPISODES // len(played))
    random = [
        (start, seed, f"{number} {again}") for again in range(rounds) for number, (start, seed, _) in enumerate(played)
    ]
    figures: dict[str, Json] = {}
    # With one start the final's episode is the live one, which the model was fitted to.
    for suffix, episodes in ({"": random} if task.has_one_start else {"": random, "_on_own_play": played}).items():
        with progress(f"{task.problem.task}: predicting unseen episodes", len(episodes)) as advance:
            trials = []
            for episode in episodes:
                trials.append(_trial(task, *episode))
                advance(1)
        right, steps = _count(settings, model, trials), sum(len(trial.actions) for trial in trials)
        figures[f"prediction_accuracy{suffix}"] = sum(sum(one[1:]) for one in right) / steps if steps else None
        figures[f"predicted_steps{suffix}"] = steps
        whole = sum(trial.predicted == trial.observed for trial in trials)
        figures[f"episodes_predicted_whole{suffix}"] = whole / len(trials)
    return figures


def _trial(task: Task, start: Json, noise_seed: int, actions: list[Json] | str) -> Trial:
    """`actions` may be the seed of random ones."""
    episode = task.rebuilt_episode(start, noise_seed)
    with closing(episode.game):
        first = seen = as_recorded(observe(episode))
        digests, rng = [digest(encode(first))], Random(str(actions)[:40])
        for step in range(RANDOM_STEPS if isinstance(actions, str) else len(actions)):
            if episode.done:
                break
            episode.step(rng.choice(seen["available_actions"]) if isinstance(actions, str) else actions[step])
            digests.append(digest(encode(seen := observe(episode))))
    return Trial(None, first, episode.actions, b"".join(digests))


def _count(settings: CwmSettings, model: Code | None, trials: list[Trial]) -> Iterator[list[bool]]:
    """A step that the model did not come to, for an error or for lack of time, is a wrong one."""
    execution, steps = settings.execution, sum(len(trial.actions) for trial in trials)
    scaled = execution.max_seconds_per_UpdateCodeWorldModel_per_1000_steps * steps / 1000
    limits = allowance(settings, max(execution.max_seconds_per_UpdateCodeWorldModel, scaled), "")
    if model:
        with suppress(Fault), model.calling(limits) as call:
            for _ in predict(call, trials, execution.max_seconds_per_call, repeats=False):
                pass
    return map(Trial.matches, trials)
