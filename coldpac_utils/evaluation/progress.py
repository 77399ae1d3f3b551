"""Progress of long evaluations."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Step = TypeVar("Step")


def progress(
    steps: Iterable[Step], label: str, unit: str, total: int | None = None
) -> Iterable[Step]:
    """A bar for work that has taken a few seconds, where a terminal is there to show it."""
    return tqdm(steps, desc=label, unit=unit, total=total, delay=3, leave=False, disable=None)
