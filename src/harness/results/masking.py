"""Keeps the key out of all that is read. Only an unsandboxed agent, or a person, can have put it in a run."""

import io
import json
import os
from contextlib import suppress
from typing import Any

from harness.errors import InputError
from harness.splits.key import KEY_VARIABLE, MADE_KEY, MADE_KEY_LENGTH, SHORTEST_SECRET, key_file
from harness.textfiles import read_text


class Mask:
    """Stars take the key's place byte for byte, so that offsets stay true."""

    def __init__(self) -> None:
        keys = [os.environ.get(KEY_VARIABLE, "")]
        self._key_file: os.stat_result | None = None
        with suppress(OSError, InputError):
            self._key_file = key_file().stat()
            keys.append(read_text(key_file(), 1))
        keys = [key.strip() for key in keys if len(key.strip()) >= SHORTEST_SECRET]
        self._secrets = {form for key in keys for form in (os.fsencode(key), json.dumps(key)[1:-1].encode())}
        self.margin = max([MADE_KEY_LENGTH, *map(len, self._secrets)])

    def is_key_file(self, status: os.stat_result) -> bool:
        return self._key_file is not None and os.path.samestat(status, self._key_file)

    def apply(self, content: bytes) -> bytes:
        for secret in self._secrets:
            content = content.replace(secret, b"*" * len(secret))
        return MADE_KEY.sub(b"*" * MADE_KEY_LENGTH, content)


class MaskedFile(io.RawIOBase):
    """An open regular file. However a reader cuts it up, no piece holds a part of the key."""

    def __init__(self, descriptor: int, mask: Mask) -> None:
        self._descriptor, self._mask, self._position = descriptor, mask, 0
        self.status = os.fstat(descriptor)
        self.size = self.status.st_size

    def at(self, offset: int, length: int) -> bytes:
        if offset >= self.size:
            return b""
        length, lead = min(length, self.size - offset), min(offset, self._mask.margin)
        return self._mask.apply(self.unmasked(offset - lead, lead + length + self._mask.margin))[lead : lead + length]

    def unmasked(self, offset: int, length: int) -> bytes:
        """For hashing and for finding line ends; never to be shown."""
        return os.pread(self._descriptor, length, offset)

    def readinto(self, buffer: Any) -> int:
        content = self.at(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if not self.closed:
            os.close(self._descriptor)
        super().close()
