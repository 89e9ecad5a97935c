"""Whether a score's files are those that its receipt names. `verify` does this, and replays the episodes too."""

import hashlib
import hmac
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from harness.errors import InputError, NewerFormat, Unreadable
from harness.results.folder import Folder
from harness.results.masking import MaskedFile
from harness.results.plain import mapping
from harness.splits.key import find_key
from harness.store import receipt, run_folder

_BLOCK = 1 << 20
_MOST_BYTES = 8 << 30
_MOST_PROBLEMS = 20
TOO_LARGE = f"takes it past {_MOST_BYTES >> 30} GB, which only `playfield verify` checks"
TOO_SLOW = "is too large for the short audit"


def check_receipt(
    run: Folder, name: str, *, figures_only: bool = False, is_late: Callable[[], bool] = lambda: False
) -> dict[str, Any]:
    """`name` is the score's path in the run. `figures_only` passes over the controller and the videos."""
    folder = run / name
    if folder.stamp(receipt.RECEIPT) is None:
        return {"state": "missing", "problems": []}
    try:
        seal = folder.document(receipt.RECEIPT, receipt.FORMAT, masked=False)
        record = run.document(run_folder.RUN_FILE, run_folder.FORMAT, masked=False)
    except NewerFormat:
        raise
    except Unreadable as error:
        return {"state": "broken", "problems": [str(error)]}
    files, settings = mapping(seal.get("files")), str(seal.get("config_sha256"))
    problems = list(_file_problems(folder, files, figures_only, is_late))
    if settings != receipt.hash_settings(mapping(record.get("config"))):
        problems.append("the settings in run.json are not those that it was scored under")
    state = "intact"
    with suppress(InputError):
        if (key := find_key()) and key.fingerprint == record.get("key_fingerprint"):
            state = "signed"
            expected = receipt.signature(key, name, files, settings)
            if not hmac.compare_digest(expected.encode(), str(seal.get("signature")).encode()):
                problems.append("the receipt's signature is wrong: its hashes were rewritten")
    shown = [run.mask.apply(problem.encode()).decode(errors="replace") for problem in problems[:_MOST_PROBLEMS]]
    return {"state": "broken" if problems else state, "problems": shown}


def _file_problems(
    folder: Folder, hashes: dict[str, Any], figures_only: bool, is_late: Callable[[], bool]
) -> Iterator[str]:
    paths = {receipt.SUMMARY, receipt.EPISODES}
    if not figures_only:
        paths |= {*hashes, *(entry["path"] for entry in folder.files()["files"])} - {receipt.RECEIPT}
    left = _MOST_BYTES
    for path in sorted(paths):
        if path not in hashes:
            yield f"{path} was added after scoring"
            continue
        try:
            with folder.open(path) as file:
                if (left := left - file.size) < 0:
                    yield f"{path} {TOO_LARGE}"
                    return
                found = _hash(file, is_late)
        except Unreadable as error:
            yield str(error)
            continue
        if found is None:
            yield f"{path} {TOO_SLOW}"
        elif found != hashes[path]:
            yield f"{path} was changed after scoring"


def _hash(file: MaskedFile, is_late: Callable[[], bool]) -> str | None:
    """Small files are always read, so that weights never keep a summary from being checked."""
    digest = hashlib.sha256()
    for offset in range(0, file.size, _BLOCK):
        if offset and is_late():
            return None
        digest.update(file.unmasked(offset, min(_BLOCK, file.size - offset)))
    return digest.hexdigest()
