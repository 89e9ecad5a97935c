"""One process for each device. The first plays the games and gives the orders; Accelerate sums the gradients."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch

from .base import InputError
from .chat import Example
from .settings import CourseSettings, Origin
from .student import Student

T = TypeVar("T")

_MEETING = ".meeting"


class Crew:
    def __init__(self, origin: Origin, settings: CourseSettings, folder: Path, note: Callable[[str], None]) -> None:
        meeting = folder.absolute() / _MEETING
        meeting.unlink(missing_ok=True)
        self._others = [self._hire() for _ in range(1, origin.processes)]
        course = settings.model_dump(mode="json", include=set(CourseSettings.model_fields))
        for rank, other in enumerate(self._others, 1):
            _send(other, [rank, str(meeting), origin.model_dump(mode="json"), course])
        with _joined(0, meeting, origin):
            self.student = Student(origin, settings, note)
        for other in self._others:
            _receive(other)
        meeting.unlink(missing_ok=True)

    @staticmethod
    def _hire() -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-c", f"import {__name__} as crew; crew.follow()"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def tell_all(self, method: str, *arguments: Any) -> None:
        self._call(method, [arguments] * (1 + len(self._others)))

    def sample(self, prompts: list[list[int]], temperature: float, seed: int) -> list[list[int]]:
        return _gathered(self._call("sample", [(share, temperature, seed) for share in self._dealt(prompts)]))

    def rest(self) -> None:
        pass

    def log_probs(self, examples: list[Example]) -> list[list[float]]:
        return _gathered(self._call("log_probs", [(share,) for share in self._dealt(examples)]))

    def step(self, examples: list[Example], learning_rate: float) -> dict[str, float]:
        tokens = sum(sum(example.trained) for example in examples)
        shares = self._call("step", [(share, tokens, learning_rate) for share in self._dealt(examples)])
        return {name: sum(share.get(name, 0.0) for share in shares) for name in shares[0]} | {"tokens": tokens}

    def _dealt(self, items: list[T]) -> list[list[T]]:
        hands = 1 + len(self._others)
        return [items[hand::hands] for hand in range(hands)]

    def _call(self, method: str, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        for other, its_own in zip(self._others, arguments[1:], strict=True):
            _send(other, [method, its_own])
        return [getattr(self.student, method)(*arguments[0]), *map(_receive, self._others)]


def _gathered(hands: list[list[T]]) -> list[T]:
    return [hands[index % len(hands)][index // len(hands)] for index in range(sum(map(len, hands)))]


def _send(other: subprocess.Popen[bytes], message: Any) -> None:
    assert other.stdin
    other.stdin.write(json.dumps(message).encode() + b"\n")
    other.stdin.flush()


def _receive(other: subprocess.Popen[bytes]) -> Any:
    assert other.stdout
    if not (line := other.stdout.readline()):
        raise InputError(f"a training process ended with status {other.wait()}. Its error is above; try fewer devices.")
    return json.loads(line)


@contextmanager
def _joined(rank: int, meeting: Path, origin: Origin) -> Iterator[None]:
    """Accelerate reads its place from the environment. vLLM would too, so that is put back afterwards."""
    if origin.processes == 1:
        yield
        return
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": origin.processes, "LOCAL_WORLD_SIZE": origin.processes}
    before = dict(os.environ)
    os.environ.update({name: str(value) for name, value in place.items()}, OMP_NUM_THREADS="1")
    # They meet through a file and talk over loopback, so no port is open to other machines.
    loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    os.environ.update(loopback, MASTER_ADDR="127.0.0.1")
    store = torch.distributed.FileStore(str(meeting), origin.processes)
    torch.distributed.init_process_group(
        "nccl" if origin.gpu else "gloo", store=store, rank=rank, world_size=origin.processes
    )
    yield
    torch.distributed.barrier()
    os.environ.clear()
    os.environ.update(before | loopback)


def follow() -> None:
    """The life of each process but the first. It ends with its input."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a library prints must not pass for an answer.
    rank, meeting, origin, settings = json.loads(sys.stdin.readline())
    origin = Origin.model_validate(origin)
    with _joined(rank, Path(meeting), origin):
        student = Student(origin, CourseSettings.model_validate(settings), print)
    print("null", file=answers)
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(student, method)(*arguments)), file=answers)
