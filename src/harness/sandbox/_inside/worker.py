"""Loads submitted code in a fresh process, and answers the harness's calls to it.

Every message is a header and a body. The body of a call is MessagePack: a method's name and its argument.
That of an answer is one letter for its kind and then JSON. The harness trusts none of it.
"""

import gc
import importlib
import importlib.machinery
import io
import os
import random
import reprlib
import struct
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import thread_time_ns
from types import CodeType, ModuleType
from typing import Any

import msgspec

from . import compiled, observation
from .observation import Obs, PackedObs, as_lists

RESULT, CRASH, OUT_OF_MEMORY, NOT_PLAIN = b"r", b"c", b"m", b"p"
METHODS = ("act", "act_batch")

CALL = struct.Struct(">I?")
"""A call's header: the length of its body, and whether that holds packed arrays."""
ANSWER = struct.Struct(">IQ")
"""An answer's header: the length of its body, and the nanoseconds of CPU time that were not the controller's so far."""
LARGEST_ANSWER = 1 << 20
FIRST_READ = 448
"""Reading no more than this keeps to Python's allocator for small objects, which makes a step a tenth cheaper."""

_UNENCODABLE = (TypeError, ValueError, OverflowError, RecursionError)
_OUTPUT_PASSED_ON = 1 << 16
_LONGEST_TRACEBACK = 4000
_SMALL_CALL, _UNTIMED_IN_A_ROW = 1 << 12, 63
_compiled: dict[str, CodeType] = {}


def _plain(value: Any) -> Any:
    """NumPy, JAX and PyTorch numbers and arrays, and subclasses of plain types, as plain data."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, msgspec.msgpack.Ext):
        return as_lists(value)
    for kind in (int, float, str):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not plain data")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
_decode = msgspec.msgpack.Decoder().decode
_pack_answer, _unpack_call, _CALL_SIZE = ANSWER.pack, CALL.unpack_from, CALL.size


class _Output(io.FileIO):
    """Stops paying for system calls once the harness has had more than it keeps."""

    passed_on = 0

    def write(self, data: Any) -> int:
        self.passed_on += len(data)
        return len(data) if self.passed_on - len(data) > _OUTPUT_PASSED_ON else super().write(data)


class _AfterImport(dict[str, Callable[[Any], None]]):
    """Functions by a library's name, each to be called with that library by whatever route it gets imported."""

    def install(self) -> None:
        for name in [name for name in self if name in sys.modules]:
            self.pop(name)(sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in self or (spec := importlib.machinery.PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            execute(module)
            self[name](module)

        loader.exec_module = execute_and_call
        return spec


def warm_up(folder: str, libraries: list[str], sources: list[str]) -> None:
    """In the keeper: import libraries and compile the controller, so that no episode has to.

    The controller's folder is not on the path yet, and compiling runs nothing.
    """
    for library in libraries:
        with suppress(Exception, SystemExit):
            importlib.import_module(library)
    if "numpy" in sys.modules:
        importlib.import_module("numpy.random")
    compiled.warm_up()
    for source in sources:
        path = os.path.join(folder, source)
        with suppress(Exception), warnings.catch_warnings(action="ignore"), open(path, "rb") as file:
            _compiled[path] = compile(file.read(), path, "exec", dont_inherit=True)
    # A batch of observations is thousands of lists, none of them garbage: don't collect for each.
    gc.set_threshold(50_000)
    loader: Any = importlib.machinery.SourceFileLoader
    read_code = loader.get_code
    loader.get_code = lambda self, name: _compiled.get(self.path) or read_code(self, name)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Output(number, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)
        for number in (1, 2)
    )


def _load(folder: str, module_name: str, seed: int, cache: compiled.Cache) -> Any:
    random.seed(seed)
    hooks = {"numpy.random": lambda module: module.seed(seed), "jax": cache.serve_jax, "numba": cache.serve_numba}
    _AfterImport(hooks).install()
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
    sys.path.insert(0, folder)
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = path = f"{folder}/{module_name}.py"
    if (code := _compiled.get(path)) is None:
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, module.__dict__)
    if not callable(getattr(module, "get_controller", None)):
        raise TypeError(f"{module_name}.py must define get_controller()")
    return module.get_controller()


def _failure(error: BaseException, folder: str) -> bytes:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
    text = "".join(report.format()).replace(folder, "/controller")  # The same words under every back end.
    text = text[-_LONGEST_TRACEBACK:].encode(errors="replace").decode()
    return (OUT_OF_MEMORY if isinstance(error, MemoryError) else CRASH) + _encode(text)


def _with_notes_as_text(result: Any) -> bytes:
    """Notes are never scored, so ones that can't be sent as they are must not cost the action."""

    def shortened(answer: Any) -> Any:
        has_notes = isinstance(answer, dict) and "notes" in answer
        return answer | {"notes": reprlib.repr(answer["notes"])} if has_notes else answer

    try:
        return RESULT + _encode([*map(shortened, result)] if isinstance(result, list) else shortened(result))
    except _UNENCODABLE as error:
        return NOT_PLAIN + _encode(f"The answer is not plain data: {error}")


def _send(answers: int, body: bytes) -> None:
    _write_all(answers, ANSWER.pack(len(body), 0) + body)


def _write_all(answers: int, message: bytes, sent: int = 0) -> None:
    while sent < len(message):
        sent += os.write(answers, memoryview(message)[sent:])


def _batch(kind: type[Obs], is_packed: bool, *columns: list[Any]) -> list[Obs]:
    """Return the observations of a batch, which crosses with a list for each field."""
    kind = PackedObs if is_packed else kind
    return [
        kind(frame=frame, reward=reward, is_done=False, available_actions=actions, info=info, episode=episode)
        for frame, reward, actions, info, episode in zip(*columns, strict=True)
    ]


def _answer_calls(controller: Any, calls: int, answers: int) -> None:
    """Answer calls, and keep count of the CPU time between them, which is not the controller's.

    Reading the CPU clock twice adds an eighth to a small exchange. So only some of those are timed, and the others
    count as the last that was.
    """
    inbox, first_read = memoryview(b""), FIRST_READ
    overhead, spent, cheapest, untimed, returned_at = 0, 0, 1 << 60, 0, thread_time_ns()
    while True:  # Python 3.11 specialises no other kind of `while`.
        body: Any = os.read(calls, first_read) or os._exit(0)
        (length, is_packed), body = _unpack_call(body), body[_CALL_SIZE:]
        if (received := len(body)) < length:
            inbox = inbox if length <= len(inbox) else memoryview(bytearray(length))
            inbox[:received], body, first_read = body, inbox[:length], _SMALL_CALL
            untimed = min(untimed, 1)
            while received < length:
                received += os.readv(calls, [body[received:]]) or os._exit(0)
        name, argument = _decode(body)
        kind = PackedObs if is_packed else Obs
        argument = _batch(kind, *argument) if type(argument) is list else kind(argument)
        if untimed:
            untimed -= 1
        else:
            spent = thread_time_ns() - returned_at
            is_steady, cheapest = cheapest < 2 * spent < 4 * cheapest, min(cheapest, spent)
            untimed = _UNTIMED_IN_A_ROW if is_steady and len(inbox) < _SMALL_CALL else 0
        overhead += spent
        result = getattr(controller, sys.intern(name))(argument)
        if not untimed:
            returned_at = thread_time_ns()
        try:
            answer = RESULT + _encode(result)
            if len(answer) > LARGEST_ANSWER:
                raise ValueError
        except _UNENCODABLE:
            answer = _with_notes_as_text(result)
        message = _pack_answer(len(answer), overhead + observation.unpacking_nanoseconds) + answer
        if (sent := os.write(answers, message)) < len(message):
            _write_all(answers, message, sent)


def serve(calls: int, answers: int, folder: str, module_name: str, seed: int, is_trial: bool) -> None:
    def disconnect() -> None:
        os.dup2(0, calls)
        os.dup2(0, answers)

    os.register_at_fork(after_in_child=disconnect)  # A copy that the controller forks must not answer too.
    try:
        cache = compiled.Cache(folder, is_trial)
        controller = _load(folder, module_name, seed, cache)
        methods = [name for name in METHODS if callable(getattr(controller, name, None))]
        if not methods:
            raise TypeError("get_controller() must return an object with act(obs) or act_batch(observations)")
        _send(answers, RESULT + _encode([methods, cache.to_keep()]))
        _answer_calls(controller, calls, answers)
    except BaseException as error:  # sys.exit() too: it is the controller's fault like any other.
        _send(answers, _failure(error, folder))
