"""Where the package keeps files, and how it writes them safely."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE = Path(__file__).resolve().parent


def book_root() -> Path:
    """Return the folder that holds `_config.yml`, `_toc.yml` and `book/`.

    A wheel carries them inside the package, where they are read-only. In a checkout they lie
    beside it.
    """
    return PACKAGE if (PACKAGE / "book").is_dir() else PACKAGE.parent


def data_folder() -> Path:
    """Return the folder of data sets: ``COLDPAC_DATA``, or ``data`` in the user's cache."""
    return _folder("COLDPAC_DATA", "data")


def store_folder() -> Path:
    """Return the folder of results: ``COLDPAC_STORE``, or ``results`` in the user's cache."""
    return _folder("COLDPAC_STORE", "results")


def shipped_folder() -> Path:
    """Return ``book/results``, in a checkout or a wheel."""
    return book_root() / "book" / "results"


def temporary_sibling(path: Path) -> Path:
    """Return an unused hidden name beside ``path``, from which a rename is atomic."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.tmp")


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yield a file to write, which then replaces `path`. A reader sees the old or all the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = temporary_sibling(path)
    try:
        draft.touch(exist_ok=False)
        mode = draft.stat().st_mode  # A library may put its own, private file in the draft's place.
        yield draft
        draft.chmod(mode)
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def atomic_write(path: Path, content: bytes) -> None:
    """Write a file, and its folders, as `drafted` does."""
    with drafted(path) as draft:
        draft.write_bytes(content)


def _folder(variable: str, default: str) -> Path:
    chosen = os.environ.get(variable)
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("coldpac") / default
