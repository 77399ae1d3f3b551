"""Checks of the engine's arguments, beyond the numeric ones that the bounds share."""

from collections.abc import Collection
from typing import Any

import numpy as np

from coldpac_utils.bounds.checks import count, positive


def whole(name: str, value: Any, *, least: int = 1) -> int:
    if type(value) is not int or value < least:  # an int may be too large for the float check
        count(name, value, least=least)
    return int(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def positive_grid(name: str, values: Any) -> list[float]:
    if isinstance(values, str) or not np.iterable(values):
        values = [values]
    grid = [positive(f"Every value in {name}", value) for value in values]
    if not grid:
        raise ValueError(f"{name} is empty: give at least one positive value.")
    return grid
