"""Verified downloads into the data folder."""

import io
import sys
import zipfile
import zlib
from collections.abc import Callable, Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from coldpac_utils.files import atomic_write

TIMEOUT_SECONDS = 20


class DataUnavailable(FileNotFoundError):
    """A data set is not in the data folder and could not be downloaded."""


def download(
    path: Path, urls: Sequence[str], *, is_genuine: Callable[[bytes], bool], page: str
) -> None:
    """Save at ``path`` the first download that is genuine; nothing else touches the disk.

    An address may serve the file itself or a zip archive that holds a file of its name.
    ``page`` is where a person can fetch it by hand.
    """
    failures = []
    for url in urls:
        print(f"Downloading {path.name} from {url}", file=sys.stderr, flush=True)
        try:
            content = _fetch(url, path.name)
        except (OSError, HTTPException, KeyError, zipfile.BadZipFile, zlib.error) as error:
            failures.append(f"  {url}: {error}")
            continue
        if is_genuine(content):
            atomic_write(path, content)
            return
        failures.append(f"  {url}: the checksum is not that of the published data")
    raise DataUnavailable(
        f"{path.name} is not in the data folder and could not be downloaded. Get it from {page} "
        f"and save it as {path}, or set COLDPAC_DATA to a folder that holds it.\n"
        + "\n".join(failures)
    )


def _fetch(url: str, member: str) -> bytes:
    with urlopen(Request(url, headers={"User-Agent": "coldpac"}), timeout=TIMEOUT_SECONDS) as reply:
        content: bytes = reply.read()
    if not content.startswith(b"PK\x03\x04"):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.read(member)
