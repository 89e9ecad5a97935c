"""Reads a tree of untrusted files to its end, in bounded memory. No link is followed, and only regular files open."""

import bz2
import errno
import gzip
import lzma
import os
import stat
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import Any

CHUNK = 1 << 20
_DEEPEST = 100
_MOST_GROWTH, _ALWAYS_UNPACKED = 500, 64 << 20
_OPENERS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ\0": lzma.open}
_NOT_UNPACKED = {
    b"PK\x03\x04": "a zip archive",
    b"PAR1": "a Parquet file",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard",
    b"7z\xbc\xaf": "a 7z archive",
    b"\x04\x22\x4d\x18": "packed with LZ4",
}
_WEIGHTS = (".safetensors", ".pt", ".pth", ".ckpt", ".gguf", ".npz", ".npy", ".msgpack", ".onnx")


class NotRead(Exception):
    """A file, or the rest of one, could not be searched."""


@dataclass(frozen=True)
class File:
    path: str
    """As the report names it."""
    open: Callable[[], BufferedReader]

    def chunks(self) -> Iterator[tuple[bytes, bool]]:
        """Its content, unpacked, and whether that may hold text. Raises `NotRead`."""
        try:
            with self.open() as file:
                head = file.peek(16)[:16]
                opener = next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None)
                packing = next((name for magic, name in _NOT_UNPACKED.items() if head.startswith(magic)), None)
                is_weights = self.path.endswith(_WEIGHTS) and (bool(packing) or not _is_text(file.peek(1)[:4096]))
                for chunk in _unpacked(file, opener) if opener else _without_holes(file):
                    yield chunk, not is_weights
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise NotRead(f"{self.path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
        if packing and not is_weights:
            raise NotRead(f"{self.path} is {packing}")


def _is_text(head: bytes) -> bool:
    return b"\0" not in head


def _unpacked(file: BufferedReader, opener: Callable[[Any], Any]) -> Iterator[bytes]:
    room = _ALWAYS_UNPACKED + _MOST_GROWTH * os.fstat(file.fileno()).st_size
    with opener(file) as content:
        while chunk := content.read(CHUNK):
            yield chunk
            if (room := room - len(chunk)) < 0:
                raise OSError(f"it unpacks to over {_MOST_GROWTH} times its size")


def _without_holes(file: BufferedReader) -> Iterator[bytes]:
    """A sparse file may go on for terabytes. One that grows is read as far as it went at first."""
    descriptor, at = file.fileno(), 0
    size = os.fstat(descriptor).st_size
    while at < size and (chunk := os.pread(descriptor, min(CHUNK, size - at), at)):
        yield chunk
        at += len(chunk)
        if at < size and not any(chunk[-64:]):
            try:
                at = os.lseek(descriptor, at, os.SEEK_DATA)
            except OSError as error:
                at = size if error.errno == errno.ENXIO else at


def walk(root: Path, below: str = "", leave_out: Collection[Path] = ()) -> Iterator[File]:
    """The regular files of `root/below`, which may itself be one. Open each before asking for the next."""
    left_out = []
    for path in leave_out:
        with suppress(OSError):
            left_out.append(path.stat())
    *folders, name = below.split("/") if below else ["."]
    parent = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for folder in folders:
            outer, parent = parent, os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(outer)
        yield from _walk(parent, name, below, left_out, 0)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        yield _refused(below, error)
    finally:
        os.close(parent)


def _walk(parent: int, name: str, path: str, left_out: list[os.stat_result], depth: int) -> Iterator[File]:
    try:
        status = os.stat(name, dir_fd=parent, follow_symlinks=False)
        if any(os.path.samestat(status, other) for other in left_out):
            return
        if stat.S_ISREG(status.st_mode):
            yield File(path, lambda: open_regular(name, os.O_NOFOLLOW, parent))
        elif stat.S_ISDIR(status.st_mode):
            if depth >= _DEEPEST:
                raise OSError(f"it is more than {_DEEPEST} folders deep")
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                for inner in sorted(os.listdir(folder)):
                    yield from _walk(folder, inner, f"{path}/{inner}" if path else inner, left_out, depth + 1)
            finally:
                os.close(folder)
    except FileNotFoundError:
        return
    except OSError as error:
        yield _refused(path, error)


def open_regular(name: str | Path, flags: int = 0, parent: int | None = None) -> BufferedReader:
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK | flags, dir_fd=parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError("it is not a regular file")
    return open(descriptor, "rb")


def _refused(path: str, error: OSError) -> File:
    def refuse() -> BufferedReader:
        raise error

    return File(path, refuse)
