"""Progress bars for calls that take more than a few seconds."""

import os
import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Step = TypeVar("Step")
_PATIENCE = 3  # seconds


def _has_a_watcher() -> bool:
    """Whether a terminal or a notebook would show a bar. A log file would only fill with them."""
    if os.environ.get("TQDM_DISABLE"):
        return False
    return "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()


def bar(label: str, unit: str, total: int | None, steps: Iterable[Step] | None = None) -> tqdm:
    """A bar that follows `steps`, or else the caller's calls of ``update``."""
    return tqdm(
        steps, label, total, False, unit=unit, delay=_PATIENCE, disable=not _has_a_watcher()
    )


def progress(
    steps: Iterable[Step], label: str, unit: str, total: int | None = None
) -> Iterable[Step]:
    """The steps, counted in a bar."""
    return bar(label, unit, total, steps)
