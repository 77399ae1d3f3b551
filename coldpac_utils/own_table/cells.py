"""What every kind of column shares: which cells are missing, and how to point at one."""

import shlex
import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

MOSTLY = 0.9  # A column holds numbers or dates if this share of its filled cells does.
_MISSING = {"", "na", "n/a", "n.a.", "nan", "nat", "null", "?", "<na>"}
_MISSING |= {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
# Among numbers these too mean that one is missing. Elsewhere they can be categories.
NO_NUMBER = _MISSING | {"none", "-", "--", "–", "—", ".", "inf", "-inf"}


def folded(text: object) -> str:
    """The form in which names and categories are compared: without case or stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def each(column: pd.Series, read: Callable[[Any], Any], dtype: Any = object) -> np.ndarray:
    """Apply `read` once to each distinct cell."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return np.array([read(cell) for cell in distinct], dtype)[codes]


def labels(column: pd.Series, *, keep_na: bool = False) -> pd.Series:
    """The cells as text, with ``""`` for a missing one. With `keep_na`, only a blank is missing."""

    def read(cell: Any) -> str:
        text = f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split())
        return "" if folded(text) in _MISSING and not keep_na else text

    return pd.Series(each(column, read), column.index, object, column.name)


def filled(column: pd.Series) -> np.ndarray:
    """Which cells hold more than a way of saying that there is no number."""
    return each(column, lambda cell: folded(cell) not in NO_NUMBER, bool)


def quoted(column: pd.Series, where: np.ndarray) -> str:
    """The first of these cells, and its line."""
    text, line = str(column.iloc[where.argmax()])[:60], column.index[where.argmax()]
    return f"{text!r} (line {line})" if text else f"line {line}"


def some(column: pd.Series, where: np.ndarray) -> str:
    """Count the cells, and show the first."""
    return f"{where.sum():,} row{'s, such as' if where.sum() > 1 else ','} {quoted(column, where)}"


def option(name: object, value: str, flag: str = "--type") -> str:
    return f"{flag} {shlex.quote(f'{name}={value}')}"
