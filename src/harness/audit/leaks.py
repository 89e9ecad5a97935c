"""Looks for a run's key, and keeps it out of the report."""

import base64
import json
import os
from collections.abc import Iterator

from harness.results.masking import Mask
from harness.results.plain import whole
from harness.splits.key import KEY_VARIABLE, MADE_KEY, MADE_KEY_LENGTH, SHORTEST_SECRET, Key, text_of_key


class KeySearch:
    """A key that Playfield made is known by its form and its fingerprint, even on a machine that lacks it."""

    def __init__(self, fingerprint: object) -> None:
        self._fingerprint, self._mask = fingerprint, Mask()
        text = text_of_key(fingerprint)
        self.key = None if text is None else Key(text)
        self.lack: str | None = None
        """Why the search cannot show that the key is absent."""
        self._forms: set[bytes] = set()
        if text is None:
            self.lack = f"the run's key is not on this machine: set {KEY_VARIABLE} to the key {fingerprint}"
        elif len(text) < SHORTEST_SECRET:
            self.lack = f"a key of under {SHORTEST_SECRET} characters cannot be told from ordinary text"
        else:
            self._forms = set(_forms(text))
        self.margin = max([MADE_KEY_LENGTH, *map(len, self._forms)])

    def is_in(self, content: bytes) -> bool:
        if self.key is not None:
            return any(form in content for form in self._forms)
        return any(Key(found[0].decode()).fingerprint == self._fingerprint for found in MADE_KEY.finditer(content))

    def hide(self, text: str) -> str:
        content = self._mask.apply(whole(text).encode())
        for form in self._forms:
            content = content.replace(form, b"*" * len(form))
        return content.decode(errors="replace")


def _forms(text: str) -> Iterator[bytes]:
    plain = os.fsencode(text)
    secret = made[1] if (made := MADE_KEY.fullmatch(plain)) else plain
    yield secret
    yield json.dumps(os.fsdecode(secret))[1:-1].encode()
    yield json.dumps(os.fsdecode(secret), ensure_ascii=False)[1:-1].encode(errors="replace")
    # Base64 at each alignment. Two parts of a long key, as `base64` breaks its lines, and one break spares one part.
    for shift in (0, 1, 2, *(27, 28, 29) * (len(secret) >= 56)):
        part = secret[shift : shift + 27]
        yield base64.b64encode(part[: len(part) // 3 * 3])
