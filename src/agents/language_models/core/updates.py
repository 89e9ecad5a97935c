"""One update of each kind. Each depends only on the weights, the settings and its number."""

from random import Random
from statistics import fmean, stdev

from .chat import Example, examples_of
from .crew import Crew
from .objective import advantages, kept_groups
from .rollouts import Board, Lessons, roll_out
from .sampling import Sampler
from .settings import GrpoSettings, SftSettings


def _boards(first: int, count: int, hard_share: float, rng: Random) -> list[Board]:
    return [("hard" if rng.random() < hard_share else "usual", first + index) for index in range(count)]


def sft_update(
    crew: Crew, lessons: Lessons, settings: SftSettings, first_board: int, rate: float, rng: Random
) -> dict[str, float]:
    chat, boards = crew.student.chat, _boards(first_board, settings.batch, settings.hard_share, rng)
    dialogues = lessons.demonstrations(boards, [rng.random() < settings.perturbed_share for _ in boards])
    examples = [
        example
        for dialogue in dialogues
        for example in examples_of(
            (chat.prompt(turn["messages"], turn["prefill"]), chat.reply_ids(turn["reply"], turn["prefill"]))
            for turn in dialogue
        )
    ]
    return crew.step(examples, rate) | {"actions": sum(map(len, dialogues))}


def grpo_update(
    crew: Crew, sampler: Sampler, lessons: Lessons, settings: GrpoSettings, first_board: int, rate: float, rng: Random
) -> dict[str, float]:
    size, boards = settings.group_size, _boards(first_board, settings.groups, settings.hard_share, rng)
    repeated = [board for board in boards for _ in range(size)]
    rollouts = roll_out(lessons, crew.student.chat, sampler, repeated, settings.temperature, rng.getrandbits(31))
    groups = [rollouts[first : first + size] for first in range(0, len(rollouts), size)]
    returns = [
        [each.total if settings.reward == "return" else float(each.solved) for each in group] for group in groups
    ]
    kept = kept_groups(returns, settings.keep)
    values = {
        "solve_rate": fmean(rollout.solved for rollout in rollouts),
        "reward": fmean(rollout.total for rollout in rollouts),
        "reward_std": fmean(map(stdev, returns)),
        "groups_kept": len(kept),
        "reply_tokens": fmean(len(reply) for rollout in rollouts for _, reply in rollout.turns),
        "actions": sum(len(rollout.turns) for rollout in rollouts),
    }
    examples = [
        example
        for group in kept
        for rollout, advantage in zip(groups[group], advantages(returns[group]), strict=True)
        for example in examples_of((turn for turn in rollout.turns if turn[1]), advantage)
    ]
    if not examples:
        return values
    sampler.rest()
    return _learn(crew, settings, examples, rate, rng) | values


def _learn(crew: Crew, settings: GrpoSettings, examples: list[Example], rate: float, rng: Random) -> dict[str, float]:
    if settings.epochs * settings.minibatches > 1:  # In a single step, the old model is the present one.
        examples = [each._replace(old=old) for each, old in zip(examples, crew.log_probs(examples), strict=True)]
    steps = []
    for _ in range(settings.epochs):
        rng.shuffle(examples)
        parts = min(settings.minibatches, len(examples))
        steps += [crew.step(examples[part::parts], rate) for part in range(parts)]
    return {name: fmean(step[name] for step in steps) for name in steps[0]}
