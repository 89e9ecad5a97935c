"""The scripted agent's edit of a training recipe, beside the recipe as it was given."""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import ROOT, Figure
from benchmarks.scores import beside, paired, played

PRESET, AS_GIVEN = "experiment=recipe_cpu", "examples/recipes/baseline.sh"
TINY = (
    "+protocol.trainer.sft.updates=2",
    "+protocol.trainer.validation_boards=4",
    "protocol.trainer.sft.validations=1",
    "protocol.trainer.generation.max_new_tokens=4",
)


def measure(folder: Path, options: Namespace) -> Iterator[Figure]:
    (folder / AS_GIVEN).parent.mkdir(parents=True)
    shutil.copy(ROOT / AS_GIVEN, folder / AS_GIVEN)
    given = played(folder, "given", "run", PRESET, f"agent.script={AS_GIVEN}", quick=TINY)
    edited = played(folder, "edited", "run", PRESET, quick=TINY)
    met = paired(edited, given)[1] > 0 and given.rate >= 0.5 and edited.seconds <= 900
    target = "an interval above zero, over a baseline of 50% or more, within 15 min"
    yield beside("The edited recipe", edited, "As given", given, target, met)
