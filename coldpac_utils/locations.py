"""Where the book's sources lie."""

from pathlib import Path


def book_root() -> Path:
    """Return the folder that holds `_config.yml`, `_toc.yml` and `book/`.

    A wheel carries them inside the package, where they are read-only. In a checkout they lie
    beside it.
    """
    package = Path(__file__).resolve().parent
    return package if (package / "book").is_dir() else package.parent
