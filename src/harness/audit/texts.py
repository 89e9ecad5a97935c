"""Finds boards in a file that comes a chunk at a time, however many times its text was quoted."""

import codecs
import re
from collections.abc import Iterator

from harness.problem import Finder, Json

_OVERLAP = 1 << 17  # More than the longest board, written out as indented JSON.
_OPEN_ESCAPE = re.compile(r"(?:\\{1,16}r)?(?:\\{1,16}(?:[ux][0-9a-fA-F]{0,3})?|\r)?\Z")
_CODE_POINT = re.compile(r"\\u([0-9a-fA-F]{4})")
_BYTE_ESCAPES = re.compile(r"\\x[c-f][0-9a-f](?:\\x[89ab][0-9a-f]){1,3}")
_ESCAPES = (("\\r\\n", "\r"), ("\\n", "\r"), ("\\r", "\r"), ("\\t", "\t"), ('\\"', '"'), ("\\'", "'"))


def unescaped(text: str) -> str:
    """A quoted line end becomes a carriage return, so that the line feeds still count the file's lines."""
    text = text.replace("\r\n", "\n")
    if "\\" in text:
        while "\\\\" in text:
            text = text.replace("\\\\", "\\")
        for escape, character in _ESCAPES:
            text = text.replace(escape, character)
        text = _CODE_POINT.sub(lambda found: chr(int(found[1], 16)).replace("\n", "\r"), text)
        text = _BYTE_ESCAPES.sub(
            lambda found: bytes.fromhex(found[0].replace("\\x", "")).decode(errors="replace"), text
        )
    return text.replace("\xa0", " ").replace("\ufeff", "")


class Decoder:
    """UTF-8, or UTF-16 with a byte order mark."""

    def __init__(self) -> None:
        self._decoder: codecs.IncrementalDecoder | None = None
        self.is_wide = False

    def decode(self, chunk: bytes) -> str:
        if self._decoder is None:
            self.is_wide = chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            self._decoder = codecs.getincrementaldecoder("utf-16" if self.is_wide else "utf-8")("replace")
        return self._decoder.decode(chunk)


class BoardStream:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._text = self._held_back = ""
        self._searched = self._lines_before = 0

    def feed(self, more: str) -> Iterator[tuple[int, Json]]:
        """Each board, with an offset that `line_at` takes until the next is fed."""
        self._lines_before += self._text.count("\n", 0, self._searched)
        more = self._held_back + more
        tail = _OPEN_ESCAPE.search(more, max(0, len(more) - 40))
        cut = tail.start() if tail else len(more)
        self._text, self._held_back = self._text[self._searched :] + unescaped(more[:cut]), more[cut:]
        # What follows the last whole board is searched again, with what comes next.
        self._searched = max(0, len(self._text) - _OVERLAP)
        for begin, end, start in self._finder(self._text):
            self._searched = max(self._searched, end)
            yield begin, start

    def line_at(self, offset: int) -> int:
        return self._lines_before + self._text.count("\n", 0, offset) + 1
