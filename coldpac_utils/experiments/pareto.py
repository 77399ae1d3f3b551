"""The best trade-offs between two quantities that should both be small."""

from typing import Any

import numpy as np


def on_front(first: Any, second: Any) -> np.ndarray:
    """Mark the points that no other point beats in one coordinate without losing in the other.

    >>> on_front([0.1, 0.2, 0.3, 0.1], [0.05, 0.01, 0.01, 0.06]).tolist()
    [True, True, False, False]
    """
    points = np.column_stack([first, second])
    gaps = points[:, None] - points[None]
    return ~((gaps >= 0).all(axis=2) & (gaps > 0).any(axis=2)).any(axis=1)
