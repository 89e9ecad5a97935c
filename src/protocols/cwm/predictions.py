"""Has a sandboxed model predict whole episodes, from their first observations and their actions alone."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from harness import Fault, Json
from protocols.vanilla.exploration import fault_in
from protocols.vanilla.workspace.framework.observations import DIGEST_SIZE

Call = Callable[[str, dict[str, Json]], Json]
_STEPS_A_CALL, _WEIGHT_OF_AN_EPISODE = 10_000, 200  # An answer must stay under a megabyte, errors included.


@dataclass
class Trial:
    """One episode, and what the model made of it."""

    label: Any
    first: dict[str, Json]
    actions: list[Json]
    observed: bytes
    """The digests of its observations, the first included."""
    predicted: bytearray = field(default_factory=bytearray)
    sizes: list[int] = field(default_factory=list)
    fault: Fault | None = None
    not_repeatable: str | None = None

    def matches(self) -> list[bool]:
        """For each observation that was predicted at all."""
        ends = range(DIGEST_SIZE, len(self.predicted) + 1, DIGEST_SIZE)
        return [self.predicted[end - DIGEST_SIZE : end] == self.observed[end - DIGEST_SIZE : end] for end in ends]

    def divergence(self) -> int | None:
        """The first step whose observation was predicted wrongly; 0 is the start."""
        return None if self.observed.startswith(self.predicted) else self.matches().index(False)

    @property
    def has_ended(self) -> bool:
        return bool(self.fault or self.not_repeatable)


def predict(call: Call, trials: Iterable[Trial], seconds_a_callback: float, *, repeats: bool) -> Iterator[Trial]:
    """Yield each with its predictions. `repeats` also calls some callbacks twice, and stops at one that hangs."""
    batch: list[tuple[Trial, int]] = []
    weight = 0

    def flush() -> Iterator[Trial]:
        pieces = [
            {"first": None if at else trial.first, "actions": trial.actions[at : at + _STEPS_A_CALL]}
            for trial, at in batch
        ]
        answer = call("replay", {"pieces": pieces, "repeats": repeats, "seconds": seconds_a_callback})
        if fault := fault_in(answer):
            raise fault
        answers = answer.get("pieces")
        for number, (trial, at) in enumerate(batch):
            _take(trial, answers[number] if isinstance(answers, list) and number < len(answers) else None, at)
            if trial.has_ended or at + _STEPS_A_CALL >= len(trial.actions):
                yield trial
        batch.clear()

    for trial in trials:
        for at in range(0, max(1, len(trial.actions)), _STEPS_A_CALL):
            if trial.has_ended:
                break
            batch.append((trial, at))
            weight += len(trial.actions) + _WEIGHT_OF_AN_EPISODE
            if weight >= _STEPS_A_CALL:
                yield from flush()
                weight = 0
    if batch:
        yield from flush()


def _take(trial: Trial, answer: Any, at: int) -> None:
    wanted = min(len(trial.actions), at + _STEPS_A_CALL) + 1
    try:
        digests, sizes = bytes.fromhex(answer["digests"]), answer["sizes"]
        if len(digests) != DIGEST_SIZE * len(sizes) or not {*map(type, sizes)} <= {int}:
            raise ValueError
        trial.predicted += digests
        trial.sizes += sizes
        trial.fault = fault_in(answer)
        trial.not_repeatable = str(answer["not_repeatable"])[:200] if "not_repeatable" in answer else None
        if len(trial.sizes) > wanted or (len(trial.sizes) < wanted) != trial.has_ended:
            raise ValueError
    except (TypeError, ValueError, KeyError):
        del trial.predicted[:], trial.sizes[:]
        trial.fault = Fault("crash", "The model gave no answer for this episode.")
