"""Reads cells as dates. pandas parses them in each order, and two readings make a question."""

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from coldpac_utils.own_table.amounts import minutes
from coldpac_utils.own_table.cells import MOSTLY, each, folded, quoted

ORDERS = "day-first", "month-first", "year-first", "no-day", "no-year"
DAY_FIRST, MONTH_FIRST, YEAR_FIRST, NO_DAY, NO_YEAR = ORDERS
_CLEAR = ["%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%b %Y", "%m %Y"]
_FORMATS = {
    DAY_FIRST: [*_CLEAR, "%d %m %Y", "%d %m %y"],
    MONTH_FIRST: [*_CLEAR, "%m %d %Y", "%m %d %y"],
    YEAR_FIRST: [*_CLEAR, "%y %m %d"],
    NO_DAY: ["%b %Y", "%Y %b", "%b %y", "%y %b"],
    NO_YEAR: ["%d %b %Y", "%b %d %Y"],  # We add the leap year 2000, which has room for every day.
}
_CLOCK = re.compile(r"(\d\d?:\d\d[:\d.]*(?: ?[ap]\.?m\.?)?) ?(?:[a-z]{3,4}\b)?([-+]\d\d:?\d\d)?")
_FILLER = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|\b(?:of|at|(?:mon|tue|wed|thu|fri|sat|sun)\w*)")
_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_MONTH = re.compile(rf"(?<![a-z])({_NAMES})(?:r?uary|ch|il|e|y|ust|t|[to]?e?m?ber)?(?![a-z])")
_PLACEHOLDER = re.compile(r"(?:9999|000[01])[/.-]\d\d?[/.-]|\w+[/. -]\w+[/. -](?:9999|000[01])\b")
_MANY_DAYS, _FEW_YEARS, _CLEAR_GAP = 20, 12, 15


@lru_cache(maxsize=2**17)
def _split(cell: str) -> tuple[str, float]:
    """The words of a date, or ``""`` if it is none, and the time of day in days.

    >>> _split("Tue, 3rd March '20 6:00 PM"), _split("1/2/2020"), _split("1, 2, 3")
    (('03 mar 20', 0.75), ('01 02 2020', 0.0), ('', 0.0))
    """
    text, time = folded(cell), 0.0
    if clock := _CLOCK.search(text):
        zone = int((clock[2] or "0").replace(":", ""))  # It is written as hhmm.
        time = (minutes(clock[1]) - zone + 40 * int(zone / 100)) / 1440
    text, months = _MONTH.subn(r"\1", _FILLER.sub(" ", _CLOCK.sub(" ", text)).strip(" ,"))
    if not (months or re.fullmatch(r"\d+([/.-])\d+\1\d+\.?|\d\d?/\d{4}", text)):
        return "", 0.0
    return " ".join(word.zfill(2) for word in re.findall(r"\d+|[^\W\d]+", text)), time


def days(column: pd.Series, order: str | None, first_year: int | None = None) -> np.ndarray:
    """Days since 1970, or NaN. A year of two digits is among the hundred from `first_year` on."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    texts, first = list(map(str, distinct)), first_year or date.today().year - 50
    iso = [text * (text[:4].isdigit() and order not in (NO_DAY, NO_YEAR)) for text in texts]
    found = _number(pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=True))
    rest = [_split(text * np.isnan(day).item()) for text, day in zip(texts, found, strict=True)]
    words = np.array([own + " 2000" * (own != "" and order == NO_YEAR) for own, _ in rest], object)
    for form in _FORMATS[order or DAY_FIRST]:
        if not (unread := np.isnan(found) & (words != "")).any():
            break
        read = pd.to_datetime(words[unread], format=form, errors="coerce", utc=True)
        if "%y" in form and read.notna().any():
            year = first + (read.year - first) % 100
            parts = {"year": year, "month": read.month, "day": read.day}
            read = pd.DatetimeIndex(pd.to_datetime(parts, errors="coerce", utc=True))
        found[unread] = _number(read) + [rest[at][1] for at in np.flatnonzero(unread)]
    return found[codes]


def _number(times: pd.DatetimeIndex) -> np.ndarray:
    """Years before 1000 or after 8999 are ways of writing "no date"."""
    since = (times.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return np.where((times.year >= 1000) & (times.year < 9000), since, np.nan)


def reads_more(column: pd.Series, order: str, other: str) -> np.ndarray:
    """The cells that are dates in the one order and not in the other."""
    return np.isfinite(days(column, order)) & np.isnan(days(column, other))


def order_of(column: pd.Series, orders: Sequence[str], preferred: Sequence[Any]) -> str | None:
    """The order that reads the most cells, or among equals the `preferred`. None if any will do."""
    found = pd.DataFrame({order: days(column, order) for order in orders})
    best = list((counts := found.count()).index[counts == counts.max()])
    if best == [YEAR_FIRST]:  # One slip, such as 31/02/24, must not turn the days into years.
        best = list(counts.index[counts >= MOSTLY * counts.max()])
    day, month = (found[order].notna().to_numpy() for order in (DAY_FIRST, MONTH_FIRST))
    if YEAR_FIRST not in best and (day & ~month).any() and (month & ~day).any():
        raise ValueError(
            f"Column {column.name!r} has the day first in {quoted(column, day & ~month)} and the "
            f"month first in {quoted(column, month & ~day)}. Use one order."
        )
    if chosen := next((order for order in preferred if order in best), None):
        return chosen
    when = {order: pd.to_datetime(found[order].dropna(), unit="D").dt for order in best}
    # Many years with only a few days of the month have been taken for each other.
    if best[1:] and (own := when.get(YEAR_FIRST)) and own.day.nunique() <= _FEW_YEARS:
        best = best[:-1] if own.year.nunique() >= _MANY_DAYS else best
    # An unbroken run of months, through fewer years than a month has days, is no set of days.
    if best == [NO_DAY, NO_YEAR] and when[NO_DAY].year.nunique() < _MANY_DAYS:
        best = [NO_DAY] if np.diff(np.unique(found[NO_DAY].dropna())).max(initial=0) < 32 else best
    if (unclear := np.ptp(found[best].to_numpy(), axis=1) > 0).any():
        raise ValueError(
            f"In column {column.name!r}, {quoted(column, unclear)} could be more than one date. "
            f"Say which: {' or '.join(f'--dates {order}' for order in best)}."
        )
    return best[0] if len(best) == 1 else None


def first_year_of(column: pd.Series, order: str | None) -> int | None:
    """Cut the circle of a hundred years in its one wide gap, which keeps the dates in order."""
    early, late = days(column, order, 1900), days(column, order, 2000)
    if not (short := late > early).any():
        return None
    years = np.unique(pd.to_datetime(early[short], unit="D").year) % 100
    gaps = np.diff(years, prepend=years[-1] - 100)
    widest, *others = np.sort(gaps)[::-1]
    if widest < max(_CLEAR_GAP, 1.5 * max(others, default=0)):
        raise ValueError(
            f"In column {column.name!r}, {quoted(column, short)} could be in either century. Give "
            "the earliest year that it can be, as in --first-year 1925."
        )
    return int(1931 + (years[gaps.argmax()] - 31) % 100 - widest // 2)


def is_placeholder(column: pd.Series) -> np.ndarray:
    """Which cells are dates such as 9999-12-31, which databases write for "none" or "never"."""
    return each(column, lambda cell: bool(_PLACEHOLDER.match(str(cell))), bool)


def could_be(column: pd.Series) -> np.ndarray:
    """Which cells are dates in some order."""
    found = is_placeholder(column)
    for order in ORDERS:
        found[~found] = np.isfinite(days(column[~found], order))
    return found
