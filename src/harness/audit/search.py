"""One pass over files, for boards and for the key."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from harness.audit.effort import Effort
from harness.audit.leaks import KeySearch
from harness.audit.reading import File, NotRead
from harness.audit.report import counted, some
from harness.audit.sightings import Targets
from harness.audit.texts import BoardStream, Decoder
from harness.terminal import progress

_MOST_NAMED = 1000


@dataclass
class Search:
    targets: Targets | None
    key: KeySearch | None
    effort: Effort
    files: int = 0
    size: int = 0
    with_key: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What was not searched, and why."""
    ran_out: bool = False

    def through(self, place: str, files: Iterable[File], passed_over: re.Pattern[str] | None = None) -> None:
        """`passed_over` matches text whose boards another check counts."""
        with progress(f"Searching {place} (MB)", None) as advance:
            for file in files:
                if self.effort.is_spent:
                    self.ran_out = True
                    return
                self.files += 1
                try:
                    for size in self._search(place, file, passed_over):
                        advance(((self.size + size) >> 20) - (self.size >> 20))
                        self.size += size
                except NotRead as error:
                    if len(self.gaps) < _MOST_NAMED:
                        self.gaps.append(str(error))

    @property
    def extent(self) -> str:
        size = f"{self.size / 1e6:,.1f} MB" if self.size >= 1e6 else f"{self.size / 1e3:,.1f} kB"
        return f"{counted(self.files, 'file')} ({size})"

    @property
    def not_searched(self) -> str:
        return f"; not searched: {some(self.gaps, 3)}" if self.gaps else ""

    def _search(self, place: str, file: File, passed_over: re.Pattern[str] | None) -> Iterable[int]:
        finder = self.targets.finder if self.targets else None
        decoder, stream, edge = Decoder(), BoardStream(finder) if finder else None, b""
        key = self.key if self._lacks_key(file, os.fsencode(file.path)) else None
        for chunk, may_be_text in file.chunks():
            text = decoder.decode(chunk) if may_be_text else ""
            if key:
                content = edge + (text.encode() if decoder.is_wide else chunk)
                edge, key = content[-key.margin :], key if self._lacks_key(file, content) else None
            if stream and text:
                self._note(place, file, stream, passed_over.sub("", text) if passed_over else text)
            yield len(chunk)
            if self.effort.is_spent:
                self.ran_out = True
                return

    def _lacks_key(self, file: File, content: bytes) -> bool:
        if self.key is None or not self.key.is_in(content):
            return True
        if len(self.with_key) < _MOST_NAMED:
            self.with_key.append(file.path)
        return False

    def _note(self, place: str, file: File, stream: BoardStream, text: str) -> None:
        assert self.targets is not None
        for offset, start in stream.feed(text):
            for origins, value in self.targets.news(place, start):
                origins[value] = f"{file.path}:{stream.line_at(offset)}"
