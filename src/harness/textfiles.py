"""Reads text files as people save them."""

import codecs
import posixpath
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from harness.errors import InputError

_LINE_END = re.compile(r"\r*\n|\r")


def read_text(path: Path, max_mb: int) -> str:
    """Return a user's file with "\\n" line ends. UTF-8, UTF-16 with a BOM, or else Latin-1."""
    limit = max_mb << 20
    too_large = InputError(f"{path} is larger than the limit of {max_mb} MB. Split it into smaller files.")
    try:
        if not path.is_file():
            raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")
        if path.stat().st_size > limit:
            raise too_large
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from error
    try:
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8")
    except UnicodeDecodeError:
        text = raw.decode("latin-1")
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Unpack it, or save it as UTF-8.")
    # Files that were joined with `cat` have a BOM in the middle too.
    text = text.replace("\ufeff", "")
    return _LINE_END.sub("\n", text) if "\r" in text else text


def shell_writing(files: Mapping[str, str]) -> str:
    """A shell script that writes these files."""
    lines = []
    for path, text in files.items():
        mark = "END_OF_FILE"
        while mark in text:
            mark += "_"
        if folder := posixpath.dirname(path):
            lines.append(f"mkdir -p {shlex.quote(folder)}")
        lines += [f"cat > {shlex.quote(path)} <<'{mark}'", text.removesuffix("\n"), mark]
    return "\n".join(lines)


def python_files(folder: Path) -> dict[str, str]:
    """A plugin's own files for a sandbox, by relative path."""
    return {str(path.relative_to(folder)): path.read_text(encoding="utf-8") for path in sorted(folder.rglob("*.py"))}
