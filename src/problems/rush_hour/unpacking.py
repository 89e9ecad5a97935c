"""The text of a file that may be packed with gzip, as the database is."""

import gzip
import zlib
from pathlib import Path

from harness import InputError, read_text, scratch_folder

LARGEST_FILE_MB = 256


def text_of(path: Path) -> str:
    if not _is_gzip(path):
        return read_text(path, LARGEST_FILE_MB)
    with scratch_folder() as folder:
        unpacked = folder / "unpacked"
        try:
            gunzip(path, unpacked)
            return read_text(unpacked, LARGEST_FILE_MB)
        except InputError as error:
            raise InputError(f"{path} cannot be read: {str(error).replace(str(unpacked), 'what it holds')}") from error
        except OSError as error:
            raise InputError(
                f"{path} cannot be unpacked in {folder.parent}: {error.strerror}. Unpack it yourself, or set TMPDIR."
            ) from error


def gunzip(packed: Path, target: Path) -> None:
    try:
        with gzip.open(packed) as source, target.open("wb") as file:
            while chunk := source.read(1 << 20):
                if file.tell() + len(chunk) > LARGEST_FILE_MB << 20:
                    raise InputError(f"it unpacks to more than the limit of {LARGEST_FILE_MB} MB.")
                file.write(chunk)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"it is not a whole gzip file ({error}).") from error


def _is_gzip(path: Path) -> bool:
    """By its content, since browsers unpack downloads and keep the name. `read_text` explains what can't be opened."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(2) == b"\x1f\x8b"
    except OSError:
        return False
