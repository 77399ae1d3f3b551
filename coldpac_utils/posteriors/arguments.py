"""Checks of scalar arguments, with errors that name them."""

import math
from collections.abc import Collection
from numbers import Integral
from typing import Any

import numpy as np


def _number(name: str, value: Any) -> float:
    if not isinstance(value, str | bool):
        try:
            return float(value)
        except (TypeError, ValueError, RuntimeError):
            pass
    raise TypeError(f"{name} must be one number, not {value!r}.")


def positive(name: str, value: Any) -> float:
    number = _number(name, value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {number}.")
    return number


def fraction(name: str, value: Any) -> float:
    number = _number(name, value)
    if not 0 < number < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {number}.")
    return number


def whole(name: str, value: Any, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def positive_grid(name: str, values: Any) -> list[float]:
    if isinstance(values, str) or not np.iterable(values):
        values = [values]
    grid = [positive(f"Every value in {name}", value) for value in values]
    if not grid:
        raise ValueError(f"{name} is empty: give at least one positive value.")
    return grid
