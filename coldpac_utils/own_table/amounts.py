"""Reads cells as numbers: amounts, numbers with a unit, durations and clock times."""

import math
import re
import unicodedata
from datetime import timedelta
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from coldpac_utils.own_table.cells import MOSTLY, each, filled, folded, quoted

TIME = "h:mm"  # the unit of a column of durations or clock times, which are read in minutes
_SIGNS = "".join(c for c in map(chr, range(0x2100)) if unicodedata.category(c) == "Sc")
_SIGN = re.compile(f"[{re.escape(_SIGNS)}]")
_CODES = (
    "usd eur gbp chf jpy cny rmb inr aud cad nzd hkd sgd sek nok dkk pln czk huf ron rub uah try "
    "brl mxn zar krw thb idr ngn ils aed sar kr kr. zł kč ft lei rs rs. rp руб руб. 円 元"
)
_MONEY = rf"[a-z]{{0,2}}{_SIGN.pattern}|{'|'.join(map(re.escape, _CODES.split()))}"
_POWERS = {"k": 3, "thousand": 3, "lakh": 5, "m": 6, "mn": 6, "million": 6, "crore": 7}
_POWERS |= {"b": 9, "bn": 9, "billion": 9, "trillion": 12}
_NUMBER = re.compile(
    rf"'?(?P<before>\(|[-+−–])? ?(?P<money>{_MONEY})? ?(?P<inner>[-−(])? ?"
    rf"(?P<digits>[\d.,'’ ]*\d[.,]?)(?P<exponent>e[-+]?\d{{1,4}})?(?:[.,]-(?= |$))?"
    rf"(?: ?(?P<power>{'|'.join(_POWERS)})\b(?!/))? ?(?P<closed>\))? ?"
    rf"(?:(?P<percent>%)|(?P<last_money>{_MONEY})|(?![ap]\.?m\.?$)"
    r"(?P<unit>(?:[^\W\d]|[/°\"'′+])\D{0,14}[23]?))?(?P<after>[-)])?"
)
_CLOCK = re.compile(r"(\d+)(?::([0-5]\d)(?::([0-5]\d\.?\d*))?|(?= ?[ap])) ?(?:([ap])\.?m\.?)?")
_PART = re.compile(r"(?<![:\d])(\d+\.?\d*) ?([dhms])(?:ay|our|r|in|inute|ec|econd)?s?(?![a-z]),? ?")
_ACCOUNTING_ZERO = re.compile(rf"(?:{_MONEY}) ?[-–—]|[-–—] ?(?:{_MONEY})")
# Digits come in groups of three, or in India in groups of two before the last three.
_DIGITS = [
    re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{group}'’ ]\d{{3}})+"
        rf"|[1-9]\d?(?:[{indian}]\d\d)+[{indian}]\d{{3}})"
        rf"(?:[{mark}](\d*))?"
    )
    for mark, group, indian in (".,,", ",. ")
]


@lru_cache(maxsize=2**20, typed=True)  # Without the types, True and 1 would be one key.
def readings(cell: Any) -> tuple[float, float, str]:
    """A cell's value if the decimal mark is a point, and if it is a comma, and then its unit.

    >>> readings("1,234"), readings("(€ 1.234,5)"), readings("$1.5K"), readings("7.5 bhp")
    ((1234.0, 1.234, ''), (nan, -1234.5, ''), (1500.0, nan, ''), (7.5, nan, 'bhp'))
    """
    if not isinstance(cell, str):
        value = float(cell) if isinstance(cell, Real) and math.isfinite(cell) else math.nan
        return value, value, ""
    if not (parts := _NUMBER.fullmatch(folded(cell))) or cell.count("(") != cell.count(")"):
        value = 0.0 if _ACCOUNTING_ZERO.fullmatch(folded(cell)) else math.nan
        return value, value, ""
    power, unit = parts["power"] or "", parts["unit"] or ""
    # Unless it is money, 5m is in metres and 5 K in kelvins.
    is_money = parts["money"] or parts["last_money"]
    if len(power) == 1 and not (is_money or re.search(r"\d[kKMB]", cell)):
        power, unit = "", power + unit
    negative = parts["before"] not in (None, "+") or parts["inner"] or parts["after"]
    exponent = int((parts["exponent"] or "e0")[1:]) - 2 * bool(parts["percent"])
    exponent += _POWERS.get(power, 0)
    values = [math.nan, math.nan]
    for place, pattern in enumerate(_DIGITS):
        if found := pattern.fullmatch(parts["digits"]):
            whole = re.sub(r"\D", "", found[1])
            value = float(f"{'-' if negative else ''}0{whole}.{found[2] or ''}e{exponent}")
            values[place] = value if math.isfinite(value) else math.nan
    return values[0], values[1], unit.removesuffix("s") if len(unit) > 2 else unit


def minutes(cell: Any) -> float:
    """A duration such as 2h 50m or 2:50, or the time from midnight to one such as 2:50 pm."""
    if isinstance(cell, timedelta):
        return cell.total_seconds() / 60
    parts, rest = _PART.findall(folded(cell)), _PART.sub("", folded(cell))
    if not (clock := _CLOCK.fullmatch(rest or "0:00" * bool(parts))):
        return math.nan
    total = sum(float(n) * {"d": 1440, "h": 60, "m": 1, "s": 1 / 60}[unit] for n, unit in parts)
    hours = float(clock[1]) % 12 + 12 * (clock[4] == "p") if clock[4] else float(clock[1])
    return total + 60 * hours + float(clock[2] or 0) + float(clock[3] or 0) / 60


def both_readings(column: pd.Series) -> np.ndarray:
    return each(column, lambda cell: readings(cell)[:2], float).reshape(-1, 2)


def units(column: pd.Series) -> np.ndarray:
    """Each cell's unit: ``""`` for a plain number, and None for a cell that is no number."""
    found = each(column, lambda cell: readings(cell)[2])
    return np.where(np.isfinite(both_readings(column)).any(1), found, np.array(None))


def is_numeric(column: pd.Series) -> bool:
    own = column[filled(column)]
    return bool(own.size and np.isfinite(both_readings(own)).any(1).mean() >= MOSTLY)


def unit_of(column: pd.Series) -> tuple[str, np.ndarray, np.ndarray]:
    """The unit of these filled cells, the cells that it reads, and those in a rival unit."""
    own = pd.Series(units(column), dtype=object)
    counts = own[own != ""].value_counts()
    # Among mostly plain numbers, one with a unit is stray text.
    unit = str(counts.index[0]) if 2 * counts.sum() > own.count() else ""
    fits = own.isin(("", unit)).to_numpy()
    if not unit and fits.mean() >= MOSTLY:
        return unit, fits, fits & False
    if (timed := np.isfinite(each(column, minutes, float))).sum() <= fits.sum():
        if unit:  # Beside 1Y, the M of 6M is no million.
            fits = fits & ~((own == "") & column.map(str).str[-1].str.isalpha().array).to_numpy()
        return unit, fits, ~fits & own.isin(["", *counts.index[:3]]).to_numpy()
    # Beside 1:02:10, a time such as 59:30 may be in minutes and seconds.
    colons = each(column, lambda cell: str(cell).count(":"), int)
    return TIME, timed, timed & (colons == 1) & (colons[timed] == 2).any()


def marks(column: pd.Series) -> dict[str, np.ndarray]:
    """For each decimal mark, the cells that only it can read."""
    both = np.isfinite(both_readings(column))
    return {m: own for m, own in zip(".,", (both & ~both[:, ::-1]).T, strict=True) if own.any()}


def numbers(column: pd.Series, decimal: str | None, unit: str) -> np.ndarray:
    """NaN where a cell is no number in this unit. `decimal` serves if the column shows no mark."""
    if unit == TIME:
        return each(column, minutes, float)
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    column = column.iloc[np.unique(codes, return_index=True)[1]]
    column = column.where(each(column, lambda cell: readings(cell)[2] in ("", unit), bool), "")
    both, shown = both_readings(column), marks(column)
    if len(shown) == 2:
        examples = " and ".join(quoted(column, cells) for cells in shown.values())
        raise ValueError(f"Column {column.name!r} has both {examples}. Use one decimal mark.")
    mark = next(iter(shown), decimal)
    if mark is None and (unclear := np.ptp(both, axis=1) > 0).any():
        raise ValueError(
            f"In column {column.name!r}, {quoted(column, unclear)} could have a decimal mark or a "
            "thousands separator. Say which: --decimal point or --decimal comma."
        )
    return both[codes, int(mark == ",")]


def refuse_mixed_currencies(column: pd.Series) -> None:
    """Signs are dropped in reading, which is right only if they all mean the same."""
    signs = each(column, lambda cell: "".join(_SIGN.findall(str(cell))[:1]))
    if len(found := pd.unique(signs[(signs != "") & pd.notna(units(column))])) > 1:
        examples = " and ".join(quoted(column, signs == sign) for sign in found[:2])
        raise ValueError(f"Column {column.name!r} has both {examples}. Convert it to one currency.")
