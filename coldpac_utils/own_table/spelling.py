"""How a table writes its numbers, dates and missing values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from coldpac_utils.own_table import amounts, dates
from coldpac_utils.own_table.cells import each, folded, quoted

NO_CODES = "none"
_NINES = re.compile(r"-?(?:9+[78]?|[78]{3,})(?:\.9+)?")
_ROUND_NEGATIVE = re.compile(r"-(?:1|\d0+|32768)")


@dataclass(frozen=True)
class Spelling:
    """What the user has said, for the columns that do not show it themselves.

    `orders` are those of dates, the likeliest first. `missing` has codes for a missing value, as
    ``VALUE`` or ``COLUMN=VALUE``, and `types` has ``COLUMN=number`` and the like.
    """

    decimal: str | None = None
    orders: Sequence[str] = ()
    missing: Sequence[str] = ()
    first_year: int | None = None
    types: Sequence[str] = ()

    def settled_by(self, table: pd.DataFrame, delimiter: str | None = None) -> Self:
        """Fill in what the table shows."""
        marks, commas, orders = set[str](), False, set[str]()
        for column in (column.drop_duplicates() for _, column in table.items()):
            if amounts.is_numeric(column):
                marks |= amounts.marks(column).keys()
                commas |= any("," in str(cell) for cell in column)
            # A short year could be taken for a day, and then would show an order that is not there.
            elif len(own := column[column.map(str).str.match(r"\d\d?[/.-]\d\d?[/.-]\d{4}")]):
                both = dates.DAY_FIRST, dates.MONTH_FIRST
                orders |= {b for a, b in (both, both[::-1]) if dates.reads_more(own, b, a).any()}
        # In a comma-separated file, a bare 1.234 is a decimal.
        marks = marks or ({"."} if delimiter == "," and not commas else set())
        decimal = self.decimal or (marks.pop() if len(marks) == 1 else None)
        return replace(self, decimal=decimal, orders=[*self.orders, *[*orders] * (len(orders) < 2)])

    def codes_in(self, column: pd.Series) -> np.ndarray:
        """Which cells hold a code for a missing value."""
        given, own = (code.rpartition("=") for code in self.missing), ("", folded(column.name))
        if not (codes := {folded(c) for name, _, c in given if folded(name) in own} - {NO_CODES}):
            return np.zeros(len(column), bool)
        values = {next(filter(np.isfinite, amounts.readings(code)[:2]), None) for code in codes}
        mark = next(iter(amounts.marks(column)), self.decimal)

        def is_code(cell: Any) -> bool:
            return folded(cell) in codes or amounts.readings(cell)[mark == ","] in values

        return each(column, is_code, bool)

    def without_codes(self, table: pd.DataFrame) -> pd.DataFrame:
        return table.apply(lambda column: column.mask(self.codes_in(column), ""))

    def refuse_likely_code(self, column: pd.Series, values: np.ndarray) -> None:
        """A number such as −200 or 9999, far from all the others, may mean "missing"."""
        if {NO_CODES, f"{folded(column.name)}={NO_CODES}"} & set(map(folded, self.missing)):
            return
        distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        for end, others in ((0, distinct[1:]), (-1, distinct[:-1])) if len(distinct) > 3 else ():
            if _is_likely_code(distinct[end], counts[end] / len(values), counts[end], others):
                raise ValueError(
                    f"In column {column.name!r}, {quoted(column, values == distinct[end])} is far "
                    f"from the other values, and fills {counts[end]:,} cell(s). Add --missing="
                    f"{distinct[end]:.15g} if it means missing, or --missing {NO_CODES} if not."
                )


def _is_likely_code(value: float, share: float, count: int, others: np.ndarray) -> bool:
    text, gap = f"{value:.15g}", np.abs(others - value).min()
    nines = bool(_NINES.fullmatch(text))
    if not (nines or _ROUND_NEGATIVE.fullmatch(text)):
        return False
    # A small number, or a round one, can be a real outlier unless it recurs.
    if (abs(value) < 99 and (count < 3 or share < 0.02)) or (not nines and count < 2):
        return False
    lone_negative = value < 0 <= others[0] and gap > max(1, 5 * np.median(np.diff(others)))
    return bool(lone_negative or gap >= np.ptp(others))
