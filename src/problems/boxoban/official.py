"""The official data set: its tasks, its folders, and how a download of it is unpacked and checked."""

import hashlib
import re
import zipfile
import zlib
from pathlib import Path

from harness import DataSet, InputError, OfficialSplits

# The folders of each task's train, valid and test levels.
TASKS: dict[str, tuple[str, str | None, str]] = {
    "unfiltered": ("unfiltered/train", "unfiltered/valid", "unfiltered/test"),
    "medium": ("medium/train", None, "medium/valid"),
    "hard": ("medium/train", None, "hard"),
}
LEVEL_COUNTS = {
    "unfiltered/train": 900_000,
    "unfiltered/valid": 100_000,
    "unfiltered/test": 1_000,
    "medium/train": 450_000,
    "medium/valid": 50_000,
    "hard": 3_332,
}
_TEST_FILE = "unfiltered/test/000.txt"
_TEST_FILE_SHA256 = "272928a4e7c185fdf84daa523b298750b6ff08703cb0c20d3be7eff93acc5256"
_MEMBER = re.compile(rf"(?:[^/]+/)?((?:{'|'.join(LEVEL_COUNTS)})/\d{{3}}\.txt|LICENSE)")
_LARGEST_MEMBER = 256 << 10


def _level_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.txt") if not path.name.startswith("."))


def official_splits(root: Path, task: str, in_order: bool = False) -> OfficialSplits:
    files = [_level_files(root / folder) if folder else [] for folder in TASKS[task]]
    for folder, found in zip(TASKS[task], files, strict=True):
        if folder and not found:
            raise InputError(
                f"{root / folder} has no .txt files, and the task {task!r} needs them. "
                "Set problem.data to the folder that holds unfiltered/, medium/ and hard/, or to one level file."
            )
    train, valid, test = files
    return OfficialSplits(train, valid, test, in_order)


def _unpack(archive: Path, target: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                if (match := _MEMBER.fullmatch(member.filename)) and member.file_size <= _LARGEST_MEMBER:
                    (target / match[1]).parent.mkdir(parents=True, exist_ok=True)
                    (target / match[1]).write_bytes(zipped.read(member))
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"it is not a whole zip archive ({error}).") from error


def _check(root: Path) -> None:
    """The archive is made anew for each download, so its contents are checked instead of its bytes."""
    for folder, expected in LEVEL_COUNTS.items():
        found = sum(path.read_bytes().count(b"@") for path in _level_files(root / folder))
        if found != expected:
            raise InputError(f"{folder} has {found:,} levels, and should have {expected:,}.")
    test_file = root / _TEST_FILE
    if not test_file.is_file() or hashlib.sha256(test_file.read_bytes()).hexdigest() != _TEST_FILE_SHA256:
        raise InputError(f"{_TEST_FILE} does not have the published file's checksum.")


DATA_SET = DataSet(
    name="boxoban",
    url="https://github.com/google-deepmind/boxoban-levels/archive/refs/heads/master.zip",
    credit="Boxoban levels by Guez, Mirza, Gregor, Kabra et al. (2018), Apache-2.0",
    max_download_mb=300,
    unpack=_unpack,
    check=_check,
)
