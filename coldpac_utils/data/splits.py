"""Seeded, disjoint splits, and scaling that is fitted on one split alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np


def split_rows(count: int, sizes: Mapping[str, int], *, seed: int) -> dict[str, np.ndarray]:
    """Deal the row numbers below ``count`` into disjoint random parts, in the order of ``sizes``.

    The rows left over come under ``"rest"``.

    >>> {name: len(rows) for name, rows in split_rows(10, {"train": 6, "test": 3}, seed=0).items()}
    {'train': 6, 'test': 3, 'rest': 1}
    """
    if "rest" in sizes:
        raise ValueError("'rest' names the rows left over; give that split another name")
    if any(size < 0 for size in sizes.values()) or sum(sizes.values()) > count:
        raise ValueError(
            f"Cannot split {count} rows into {dict(sizes)}: "
            f"sizes must be at least 0 and add up to at most {count}"
        )
    # NumPy freezes RandomState's stream, but not Generator's: stored runs rely on these rows.
    order = np.random.RandomState(seed).permutation(count)
    parts = np.split(order, np.cumsum(list(sizes.values()), dtype=int))
    return dict(zip([*sizes, "rest"], parts, strict=True))


@dataclass(frozen=True)
class Scaler:
    """The map ``(values - shift) / scale``, column by column. Fit it on the training rows.

    >>> Scaler.standard(np.array([1.0, 3.0]))(np.array([2.0, 5.0]))
    array([0., 3.])
    """

    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def standard(cls, train: np.ndarray) -> Self:
        """Give ``train`` mean 0 and variance 1. A constant column is only centred."""
        # The range, unlike the deviation, of a constant column is exactly zero.
        return cls(train.mean(axis=0), np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), 1.0))

    @classmethod
    def by_maximum(cls, train: np.ndarray) -> Self:
        """Divide by the largest magnitude in ``train``."""
        largest = np.abs(train).max(axis=0)
        return cls(np.zeros_like(largest), np.where(largest > 0, largest, 1.0))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return (values - self.shift) / self.scale

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        """Return to the original units."""
        return scaled * self.scale + self.shift
