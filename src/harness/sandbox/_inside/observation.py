"""The observation that controllers and exploring code receive, and the form in which arrays cross to them.

An array crosses as a MessagePack extension: NumPy's name for its type, its shape, and its bytes. It stays in that form
until somebody reads it, so a picture costs neither side any lists.
"""

import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from operator import attrgetter, itemgetter
from typing import Any

from msgspec import Raw
from msgspec.msgpack import Ext

_ARRAY = 1
_EXT_32, _ARRAY_32 = 0xC9, 0xDD  # MessagePack's own first bytes for an extension and for a list.
_FORMATS = {
    "|b1": "?",
    "|i1": "b",
    "<i2": "h",
    "<i4": "i",
    "<i8": "q",
    "<f4": "f",
    "<f8": "d",
    "|u1": "B",
    "<u2": "H",
    "<u4": "I",
    "<u8": "Q",
}
"""The types that cross as bytes, each with its letter in `struct`."""

unpacking_nanoseconds = 0
"""The CPU time that this process has spent on making lists, which is not the controller's."""


@lru_cache(maxsize=256)
def _header(dtype: Any, shape: tuple[int, ...]) -> bytes | None:
    if dtype.str not in _FORMATS or not shape or 0 in shape:
        return None
    return struct.pack(f"<3sB{len(shape)}I", dtype.str.encode(), len(shape), *shape)


def pack(array: Any) -> Any:
    """Return a NumPy array as it crosses. This is an `enc_hook` for MessagePack. Rare types cross as lists."""
    header = _header(array.dtype, array.shape)
    return Ext(_ARRAY, header + array.tobytes()) if header else array.tolist()


def pack_together(frames: Sequence[Any]) -> Raw | None:
    """Return arrays that are all alike as a MessagePack list of packed arrays, or None for any other frames.

    One join takes a fifth of the time that packing each would.
    """
    with suppress(AttributeError, TypeError):  # One is no array, or its items are not in order in memory.
        kind, *others = set(map(attrgetter("dtype", "shape"), frames))
        if not others and (header := _header(*kind)):
            before_each = struct.pack(">BIb", _EXT_32, len(header) + frames[0].nbytes, _ARRAY) + header
            return Raw(before_each.join([struct.pack(">BI", _ARRAY_32, len(frames)), *frames]))
    return None


@lru_cache(maxsize=256)
def _read_header(header: bytes) -> tuple[str, tuple[int, ...]]:
    return header[:3].decode("ascii"), struct.unpack_from(f"<{header[3]}I", header, 4)


@cache
def _numpy() -> Any:
    """Import NumPy once it is needed. An `import` statement would cost a microsecond each time."""
    import numpy

    return numpy


def as_lists(value: Any) -> Any:
    """Return a value with nested lists in place of its packed arrays. It needs no NumPy."""
    if type(value) is Ext:
        data: Any = value.data
        dtype, shape = _read_header(data[: (start := 4 + 4 * data[3])])
        return memoryview(data)[start:].cast(_FORMATS[dtype], shape).tolist()  # type: ignore[call-overload]
    if type(value) is dict:
        return {name: as_lists(item) for name, item in value.items()}
    return [*map(as_lists, value)] if type(value) is list else value


def as_arrays(value: Any) -> Any:
    """Return a value with new NumPy arrays in place of its packed arrays and of its regular lists of numbers."""
    np = _numpy()
    if type(value) is Ext:
        data: Any = value.data
        dtype, shape = _read_header(data[: (start := 4 + 4 * data[3])])
        array = np.frombuffer(data, dtype, -1, start).copy()
        return array if array.shape == shape else array.reshape(shape)
    if type(value) is dict:
        return {name: as_arrays(item) for name, item in value.items()}
    if type(value) is not list:
        return value
    try:
        if (array := np.array(value)).dtype.kind in "biuf":
            return array
    except ValueError:
        pass  # Its items differ in shape.
    return [*map(as_arrays, value)]


class Obs(dict[str, Any]):
    """Plain data, readable as `obs.frame` or `obs["frame"]`."""

    frame = property(itemgetter("frame"), doc="The state, in the problem's own form.")
    reward = property(itemgetter("reward"), doc="The last step's reward; None at the start.")
    is_done = property(itemgetter("is_done"), doc="Whether the episode is over, by the rules or the limit.")
    available_actions = property(itemgetter("available_actions"))
    info = property(itemgetter("info"))
    episode = property(itemgetter("episode"), doc="A number that tells episodes apart.")

    @cached_property
    def array(self) -> Any:
        """The frame as a NumPy array. A frame of several parts keeps its form, with an array for each list."""
        return as_arrays(vars(self).get("_packed", dict.__getitem__(self, "frame")))

    def to_json(self) -> dict[str, Any]:
        return dict(self)


class PackedObs(Obs):
    """An observation whose frame holds packed arrays. Whatever could show the frame first turns it into an `Obs`."""

    def __getitem__(self, name: str) -> Any:
        if name == "frame":
            self._unpack()
        return dict.__getitem__(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __iter__(self) -> Any:
        return dict.__iter__(self)  # With this defined, `dict(obs)` and `{**obs}` go through `__getitem__`.

    def _unpack(self) -> None:
        global unpacking_nanoseconds
        began = time.thread_time_ns()
        packed = vars(self).setdefault("_packed", dict.__getitem__(self, "frame"))
        dict.__setitem__(self, "frame", as_lists(packed))
        self.__class__ = Obs  # type: ignore[assignment]
        unpacking_nanoseconds += time.thread_time_ns() - began


def _after_unpacking(name: str) -> Callable[..., Any]:
    def method(self: PackedObs, *arguments: Any, **keywords: Any) -> Any:
        for one in (self, *arguments):
            if type(one) is PackedObs:
                one._unpack()
        return getattr(self, name)(*arguments, **keywords)

    return method


for _name in (
    *("items", "values", "copy", "pop", "popitem", "setdefault", "update", "clear", "__setitem__", "__delitem__"),
    *("__eq__", "__ne__", "__or__", "__ror__", "__ior__", "__repr__", "__reduce_ex__"),
):
    setattr(PackedObs, _name, _after_unpacking(_name))
