"""The secret that decides the splits, orders the episode lists and signs receipts."""

import hashlib
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from harness.errors import InputError, NewerFormat
from harness.paths import config_folder
from harness.textfiles import read_text

KEY_VARIABLE = "PLAYFIELD_KEY"
_FORMAT = 1
MADE_KEY = re.compile(rb"playfield-key-1-([0-9a-f]{64})")
MADE_KEY_LENGTH = 80
SHORTEST_SECRET = 12
"""Anything shorter is a word, which would be found in innocent text."""


class Key:
    """Any text can be a key. Only values derived from it leave this class."""

    def __init__(self, text: str) -> None:
        secret = hashlib.sha256(text.encode(errors="surrogateescape")).digest()
        self._keyed = hashlib.blake2b(key=secret, digest_size=32)
        self.fingerprint = self.derive("fingerprint").hex()[:16]

    def derive(self, *labels: str | int | None) -> bytes:
        digest = self._keyed.copy()
        digest.update("\0".join(map(str, labels)).encode())
        return digest.digest()

    def number(self, *labels: str | int | None) -> int:
        """A 32-bit number, which every seeding function accepts."""
        return int.from_bytes(self.derive(*labels)[:4])


def key_file() -> Path:
    return config_folder() / "key"


def find_key() -> Key | None:
    """The key in the environment, or else the user's own, if there is one."""
    if KEY_VARIABLE in os.environ:
        text, remedy = os.environ[KEY_VARIABLE], f"{KEY_VARIABLE} is set but empty. Give it a key, or unset it."
    elif key_file().exists():
        text, remedy = read_text(key_file(), 1), f"{key_file()} is empty. Restore it, or delete it for a new key."
    else:
        return None
    if not text.strip():
        raise InputError(remedy)
    # As mere text it would work, and silently give other splits than those that it stands for.
    if (made := re.match(r"playfield-key-([0-9]{1,9})-", text.strip())) and int(made[1]) > _FORMAT:
        raise NewerFormat(KEY_VARIABLE if KEY_VARIABLE in os.environ else key_file(), int(made[1]), _FORMAT)
    return Key(text.strip())


def text_of_key(fingerprint: object) -> str | None:
    """The key with this fingerprint, if it is here: for the audit, which searches for it."""
    texts = [os.environ.get(KEY_VARIABLE, "")]
    with suppress(InputError, OSError):
        texts.append(read_text(key_file(), 1))
    return next((text.strip() for text in texts if Key(text.strip()).fingerprint == fingerprint), None)


def find_or_make_key() -> Key:
    if key := find_key():
        return key
    path = key_file()
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # Mode 0600.
            draft.write(f"playfield-key-{_FORMAT}-{secrets.token_hex(32)}\n")
            draft.flush()
            os.fsync(draft.fileno())
            # A link never replaces, so first runs that race all end up with the same key.
            with suppress(FileExistsError):
                os.link(draft.name, path)
    except OSError as error:
        raise InputError(
            f"no key can be stored at {path}: {error.strerror}. Set {KEY_VARIABLE} or XDG_CONFIG_HOME."
        ) from error
    return Key(read_text(path, 1).strip())
