"""Reads a column's cells as numbers, dates or text, and refuses to guess between two readings."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from coldpac_utils.own_table.spreadsheet import Sheet, folded

MOSTLY = 0.9  # A column holds numbers or dates if this share of its filled cells does.
_MISSING = {"", "na", "n/a", "n.a.", "nan", "nat", "null", "?", "<na>"}
_MISSING |= {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?"}
# Among numbers these mean that one is missing. Elsewhere they can be categories.
_NO_NUMBER = {"none", "-", "--", "–", "—", ".", "inf", "-inf"}
_MONEY = r"(?:[$€£¥₹]|usd|eur|gbp|chf)"
_NUMBER = re.compile(
    rf"'?(?P<before>\(|[-+−–])? ?{_MONEY}? ?(?P<inner>[-−])?(?P<digits>[\d.,'’ ]*\d[.,]?)"
    rf"(?P<exponent>e[-+]?\d+)? ?(?:(?P<percent>%)|{_MONEY})?(?P<after>[-)])?"
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:[{group}'’ ]\d{{3}})+)(?:[{mark}](\d*))?")
    for mark, group in (".,", ",.")
}
_NUMERIC_DATE = re.compile(r"\d{1,2}([/.-])\d{1,2}\1(?:\d{4}|\d\d)\b.*")
_OTHER_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?\b.*|\d{4}-\d\d-\d\dt.*|\d{8}t\d.*"
    r"|.*\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\d\d"
)


def _each(column: pd.Series, read: Callable[[Any], Any]) -> np.ndarray:
    """Apply `read` once to each distinct cell."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return np.array([read(cell) for cell in distinct])[codes]


def _label(cell: Any) -> str:
    if isinstance(cell, Real) and not isinstance(cell, bool):
        return f"{cell:.15g}"
    return " ".join(str(cell).split())


def labels(column: pd.Series) -> pd.Series:
    """The cells as text, with ``""`` for a missing one."""

    def read(cell: Any) -> str:
        return "" if cell is None or folded(cell) in _MISSING else _label(cell)

    return column.map({cell: read(cell) for cell in column.unique()}).fillna("").astype(object)


def filled(column: pd.Series) -> np.ndarray:
    """Which cells hold more than a way of saying that there is no number."""
    return _each(labels(column), lambda text: text != "" and folded(text) not in _NO_NUMBER).astype(
        bool
    )


@lru_cache(maxsize=2**20)
def _readings(cell: Any) -> tuple[float, float]:
    """A cell's value if the decimal mark is a point, and if it is a comma; NaN for none.

    >>> _readings("1,234"), _readings("(€ 1.234,5)"), _readings("12.5%")
    ((1234.0, 1.234), (nan, -1234.5), (0.125, nan))
    """
    if not isinstance(cell, str):
        value = float(cell) if isinstance(cell, Real) and math.isfinite(cell) else math.nan
        return value, value
    parts = _NUMBER.fullmatch(folded(cell))
    if not parts or (parts["before"] == "(") != (parts["after"] == ")"):
        return math.nan, math.nan
    negative = parts["before"] not in (None, "+") or parts["inner"] or parts["after"]
    exponent = int((parts["exponent"] or "e0")[1:]) - 2 * bool(parts["percent"])
    values = [math.nan, math.nan]
    for place, pattern in enumerate(_DIGITS.values()):
        if found := pattern.fullmatch(parts["digits"]):
            whole = re.sub(r"\D", "", found[1])
            value = float(f"{'-' if negative else ''}0{whole}.{found[2] or ''}e{exponent}")
            values[place] = value if math.isfinite(value) else math.nan
    return values[0], values[1]


def _both(column: pd.Series) -> np.ndarray:
    return _each(column, _readings).reshape(-1, 2)


def is_numeric(column: pd.Series) -> bool:
    present = filled(column)
    return bool(present.any() and np.isfinite(_both(column)).any(1)[present].mean() >= MOSTLY)


def _marks(both: np.ndarray) -> dict[str, int]:
    """For each decimal mark, the place of the first cell that only it can read."""
    only = np.isfinite(both) & ~np.isfinite(both[:, ::-1])
    return {
        mark: int(cells.argmax()) for mark, cells in zip(".,", only.T, strict=True) if cells.any()
    }


def _date_parts(cell: Any) -> str:
    if isinstance(cell, date):
        return "fixed"
    text = folded(cell)
    return (
        "either"
        if _NUMERIC_DATE.fullmatch(text)
        else "fixed"
        if _OTHER_DATE.fullmatch(text)
        else ""
    )


def _days(column: pd.Series, day_first: bool) -> np.ndarray:
    """Days since 1970. With `day_first`, 01/02 is in February."""

    def in_one_order(cell: Any) -> Any:
        kind = _date_parts(cell)
        if kind != "either":
            return str(cell) if kind else None
        first, second, rest = re.split(r"[/.-]", cell, maxsplit=2)
        day, month = (first, second) if day_first else (second, first)
        return f"{month}/{day}/{rest}" if int(month) <= 12 else None

    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    texts = pd.Series([in_one_order(cell) for cell in distinct], dtype=object)
    times = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)
    return ((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)[codes]


def is_date(column: pd.Series) -> bool:
    present = filled(column)
    if not present.any() or (_each(column, _date_parts) != "")[present].mean() < MOSTLY:
        return False
    readable = np.isfinite(_days(column, True)) | np.isfinite(_days(column, False))
    return bool(readable[present].mean() >= MOSTLY)


@dataclass(frozen=True)
class Spelling:
    """How a table writes numbers and dates, for the columns that do not show it themselves."""

    decimal: str | None = None
    day_first: bool | None = None

    def settled_by(self, sheet: Sheet) -> Self:
        """Fill in what the sheet shows."""
        columns = [column for _, column in sheet.cells.items()]
        numeric = list(filter(is_numeric, columns))
        marks = {mark for column in numeric for mark in _marks(_both(column))}
        # In a comma-separated file, a bare 1.234 is a decimal.
        if not marks and sheet.delimiter == ",":
            grouped = any("," in str(cell) for column in numeric for cell in column.unique())
            marks = set() if grouped else {"."}
        orders = {order for column in columns if is_date(column) for order in _orders(column)}
        return replace(
            self,
            decimal=self.decimal or (marks.pop() if len(marks) == 1 else None),
            day_first=orders.pop()
            if self.day_first is None and len(orders) == 1
            else self.day_first,
        )

    def numbers(self, column: pd.Series) -> np.ndarray:
        """NaN where a cell is no number."""
        both = _both(column)
        marks = _marks(both)
        if len(marks) == 2:
            point, comma = (_quoted(column, place) for place in marks.values())
            raise ValueError(
                f"Column {column.name!r} has both {point} and {comma}. Use one decimal mark."
            )
        mark = next(iter(marks), self.decimal)
        if mark is None and (unclear := np.isfinite(both[:, 0]) & (both[:, 0] != both[:, 1])).any():
            raise ValueError(
                f"In column {column.name!r}, {_quoted(column, int(unclear.argmax()))} could have a "
                "decimal mark or a thousands separator. Say which: --decimal point or "
                "--decimal comma."
            )
        return both[:, int(mark == ",")]

    def days(self, column: pd.Series) -> np.ndarray:
        """Days since 1970, or NaN."""
        orders = _orders(column)
        if len(orders) == 2:
            raise ValueError(
                f"Column {column.name!r} has dates with the day first and with the "
                "month first. Use one order."
            )
        order = next(iter(orders), self.day_first)
        first, second = _days(column, True), _days(column, False)
        if order is None and (unclear := np.isfinite(first) & (first != second)).any():
            raise ValueError(
                f"In column {column.name!r}, {_quoted(column, int(unclear.argmax()))} could be two "
                "dates. Say which: --dates day-first or --dates month-first."
            )
        return first if order else second


def _orders(column: pd.Series) -> set[bool]:
    """The values of `day_first` that some cell needs."""
    first, second = (np.isfinite(_days(column, order)) for order in (True, False))
    return {
        order for order, only in ((True, first & ~second), (False, second & ~first)) if only.any()
    }


def _quoted(column: pd.Series, place: int) -> str:
    return f"{column.iloc[place]!r} (line {column.index[place]})"
