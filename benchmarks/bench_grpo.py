"""What GRPO adds to a weak language model, beside more SFT in the same time."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Figure, sized
from benchmarks.scores import Played, beside, paired, played

PRESET, NO_GRPO = "experiment=llm_sokoban_grpo_cpu", "agent.grpo.updates=0"
TINY = ("agent.sft.updates=2", "agent.grpo.updates=1", "agent.grpo.groups=2", "agent.validation_boards=4")


def trained(folder: Path, name: str, *overrides: str) -> Played:
    return played(folder, name, "run", PRESET, *sized((), TINY), *overrides)


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    base, sft = trained(folder, "base", "agent.sft.updates=0", NO_GRPO), trained(folder, "sft", NO_GRPO)
    yield beside(f"SFT, {_updates(sft)} updates", sft, "Untrained", base)
    both = trained(folder, "sft_then_grpo")
    what = f"That SFT, then {_updates(both) - _updates(sft)} updates of GRPO"
    yield beside(what, both, "That SFT", sft, "an interval above zero", paired(both, sft)[1] > 0)
    as_long = f"limits.max_seconds_per_task={both.tasks[0]['spent']['seconds']:.0f}"
    longer = trained(folder, "sft_for_as_long", "agent.sft.updates=null", NO_GRPO, as_long)
    yield beside(f"SFT alone for as long, {_updates(longer)} updates", longer, "SFT, then GRPO", both)


def _updates(run: Played) -> int:
    return int(run.tasks[0]["agent"]["exported_update"])
