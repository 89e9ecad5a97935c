"""Downloads public data sets into the user's cache."""

import io
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from harness.errors import InputError, PlayfieldError
from harness.paths import cache_folder, scratch_folder
from harness.terminal import progress


@dataclass(frozen=True)
class DataSet:
    name: str
    url: str
    credit: str
    max_download_mb: int
    unpack: Callable[[Path, Path], None]
    """Fills the second path, a folder, from the first, the download."""
    check: Callable[[Path], None]
    """Raises `InputError` unless the folder holds the whole, unchanged data set."""
    download: Callable[[Callable[[str, Mapping[str, str]], bytes], Path], None] | None = None
    """For a data set that takes several requests: `download(get, folder)` fills the folder that `unpack` is given.

    `get(route, headers)` returns the body at `url + route`. All the bodies count against one `max_download_mb`.
    Raises `InputError` for an answer that it can't use.
    """

    @property
    def folder(self) -> Path:
        """Where the data set is once it has been fetched. It is there whole, or not at all."""
        return cache_folder() / "data" / self.name


class _BadAddress(InputError):
    """The user's mistake, where any other `InputError` of a fetch is the server's."""


def is_fetched(data_set: DataSet) -> bool:
    try:
        data_set.check(data_set.folder)
    except InputError:
        return False
    return True


def fetch(data_set: DataSet, url: str) -> None:
    """Download, unpack and check. A failure leaves what was in the cache as it was."""
    data_set.folder.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(data_set.folder.parent) as staging:
        download, unpacked = staging / "download", staging / "unpacked"
        unpacked.mkdir()
        try:
            _download(url, download, data_set)
            data_set.unpack(download, unpacked)
            data_set.check(unpacked)
        except _BadAddress:
            raise
        except InputError as error:
            raise PlayfieldError(
                f"{url} is not the {data_set.name} data set: {error} Try again, or name a mirror with --url."
            ) from error
        if data_set.folder.exists():
            shutil.move(data_set.folder, staging / "replaced")
        os.rename(unpacked, data_set.folder)


def _download(url: str, target: Path, data_set: DataSet) -> None:
    left = data_set.max_download_mb << 20

    def get(route: str, headers: Mapping[str, str]) -> bytes:
        nonlocal left
        body = io.BytesIO()
        _request(url.rstrip("/") + route, headers, body, left, data_set)
        left -= body.tell()
        return body.getvalue()

    if data_set.download:
        target.mkdir()
        data_set.download(get, target)
    else:
        with target.open("wb") as file:
            _request(url, {}, file, left, data_set)


def _request(url: str, headers: Mapping[str, str], file: BinaryIO, limit: int, data_set: DataSet) -> None:
    import httpx  # Slow to import, and only this command needs it.

    too_large = PlayfieldError(f"{url} sends more than {data_set.max_download_mb} MB. Check the address.")
    try:
        # Headers may hold a key, which a redirect would hand to another host.
        with httpx.stream("GET", url, headers=headers, follow_redirects=not headers, timeout=60) as response:
            if not response.is_success:
                raise PlayfieldError(
                    f"{url} answered {response.status_code}. Try again later, or name a mirror with --url."
                )
            size = int(response.headers.get("content-length", 0))
            if size > limit:
                raise too_large
            with progress(f"Downloading {data_set.name} (bytes)", size or None) as advance:
                for chunk in response.iter_bytes(1 << 16):
                    file.write(chunk)
                    advance(len(chunk))
                    if file.tell() > limit:
                        raise too_large
    except (httpx.InvalidURL, httpx.UnsupportedProtocol) as error:
        raise _BadAddress(f"{url!r} is not an HTTP address. For a copy on disk, set problem.data.") from error
    except httpx.HTTPError as error:
        raise PlayfieldError(
            f"the download of {url} failed ({error}). Check the network, or set problem.data to a copy on disk."
        ) from error
