"""Argument checks. Each returns the value, or raises an error that names the argument."""

import math
from collections.abc import Callable, Collection
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Each is far above any real use. A larger count is a slip, which would run for ever or fill memory.
LIMITS = {
    "draws": 10**6,
    "certificate draws": 5 * 10**8,  # One of these may serve a single example.
    "mc_samples": 10**4,
    "chains": 10**4,
    "steps": 10**6,
    "steps in all": 10**8,
    "epochs": 10**5,
    "batch_size": 10**7,
    "width": 10**5,
    "grid": 10**4,
    "bins": 10**4,
}
_MOST_BYTES = 32 * 2**30


def _number(name: str, value: Any, accepts: Callable[[float], bool], expected: str) -> float:
    complaint = f"{name} must be {expected}, got {value!r}"
    if isinstance(value, str | bytes | bool) or getattr(value, "ndim", 0) != 0:
        raise TypeError(complaint)
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise TypeError(complaint) from None
    if not accepts(number):  # NaN fails every comparison, so it ends here too
        raise ValueError(complaint)
    return number


def positive(name: str, value: float) -> float:
    return _number(name, value, lambda v: 0 < v < math.inf, "a finite number above 0")


def nonnegative(name: str, value: float) -> float:
    return _number(name, value, lambda v: 0 <= v < math.inf, "a finite number, 0 or more")


def nats(name: str, value: float) -> float:
    """A divergence may be infinite, which makes a bound vacuous but not wrong."""
    return _number(name, value, lambda v: v >= 0, "a number of nats, 0 or more")


def proportion(name: str, value: float) -> float:
    return _number(name, value, lambda v: 0 <= v <= 1, "a number in [0, 1]")


def count(name: str, value: int, *, least: int = 1) -> float:
    expected = f"a whole number, {least} or more"
    return _number(name, value, lambda v: v >= least and v.is_integer(), expected)


def failure_probability(delta: float, name: str = "delta") -> float:
    return _number(name, delta, lambda v: 0 < v < 1, "a probability strictly between 0 and 1")


def lams(lam: ArrayLike) -> NDArray[np.float64]:
    """Return one λ or an array of them, all finite and positive."""
    values = np.asarray(lam)
    if values.dtype.kind not in "fiu":
        raise TypeError(f"lam must be a number or an array of numbers, got {lam!r}")
    values = values.astype(np.float64)
    refused = values[~(np.isfinite(values) & (values > 0))]
    if refused.size:
        raise ValueError(f"lam must be finite and above 0, got {refused[0]}")
    return values


def whole(name: str, value: Any, *, least: int = 1, most: float = math.inf) -> int:
    if type(value) is not int or value < least:  # A huge int would overflow the check for floats.
        count(name, value, least=least)
    if value > most:
        raise ValueError(f"{name} can be at most {most:,}, which is ample. Give a smaller number.")
    return int(value)


def limited(name: str, value: Any, kind: str = "", *, least: int = 1, bytes_each: int = 0) -> int:
    """A count within the limit of its `kind`, which is its name unless given."""
    number = whole(name, value, least=least, most=LIMITS[kind or name])
    if number * bytes_each > _MOST_BYTES:
        raise ValueError(
            f"{name} is too large: {number:,} would take {number * bytes_each / 2**30:,.0f} GB, "
            f"and the limit is {_MOST_BYTES // 2**30} GB. Take fewer at a time, with other seeds."
        )
    return number


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def positive_grid(name: str, values: Any) -> list[float]:
    if isinstance(values, str) or not np.iterable(values):
        values = [values]
    grid = [positive(f"Every value in {name}", v) for v in islice(values, LIMITS["grid"] + 1)]
    if not grid:
        raise ValueError(f"{name} is empty: give at least one positive value.")
    limited(f"The length of {name}", len(grid), "grid")
    return grid
