"""Whole files, written by rename, and the versioned JSON in them."""

import hashlib
import json
import os
import secrets
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.errors import NewerFormat, PlayfieldError

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)
"""What a document of the wrong shape raises when it is used as if it had the right one."""


class Damaged(PlayfieldError):
    """A stored file is missing, or is not what its format says."""


def write_whole(path: Path, content: bytes, mode: int = 0o666) -> None:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Clear away what a kill during `write_whole` left. Nobody else may be writing there."""
    for draft in list(folder.glob(".*.????????.tmp")):
        draft.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    write_whole(path, json.dumps(document, indent=2).encode() + b"\n")


def read_json(path: Path, newest_format: int) -> dict[str, Any]:
    if not path.is_file():
        raise Damaged(f"{path.name} is missing")
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Damaged(f"{path.name} is not JSON ({error})") from error
    if not isinstance(document, dict) or type(document.get("format")) is not int:
        raise Damaged(f"{path.name} has no format version")
    check_format(document, path, newest_format)
    return document


def check_format(document: Any, what: object, newest_format: int) -> None:
    if isinstance(document, dict) and type(found := document.get("format")) is int and found > newest_format:
        raise NewerFormat(what, found, newest_format)


def hash_file(path: Path) -> str:
    if not stat.S_ISREG(path.lstat().st_mode):
        raise Damaged(f"{path.name} is not a regular file")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_tree(hashes: Mapping[str, str]) -> str:
    """One hash for some files, given each one's SHA-256 by its path: that of their `sha256sum` lines, sorted."""
    lines = "".join(f"{hashes[name]}  {name}\n" for name in sorted(hashes))
    return hashlib.sha256(os.fsencode(lines)).hexdigest()
