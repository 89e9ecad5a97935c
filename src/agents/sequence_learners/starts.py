"""The starts to train on and to validate on. Both come from `train`, and they have none in common."""

from itertools import count
from typing import Any

from harness import Json, TrainingJob

_LEAST_DRAW = 256
_FEW_NEW = 0.002


def training_and_validation_starts(job: TrainingJob[Any]) -> tuple[list[Json], list[Json]]:
    for_training, for_validation = job.settings.train_starts, job.settings.valid_starts
    wanted = for_training + for_validation
    size, distinct = max(wanted, _LEAST_DRAW), dict[bytes, Json]()
    for draw in count():
        before = len(distinct)
        for start in job.training_starts(size, draw):
            distinct.setdefault(job.problem.identity(start), start)
        if len(distinct) >= wanted or len(distinct) - before <= _FEW_NEW * size:
            break
    starts = list(distinct.values())[:wanted]
    held = len(starts) * for_validation // wanted
    if len(starts) < wanted:
        job.note(
            f"found {len(starts):,} distinct starts in train, not {wanted:,}: "
            f"{len(starts) - held:,} are for training and {held:,} for validation"
        )
    return starts[held:], starts[:held]
