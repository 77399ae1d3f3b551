"""Finds the rows that sum up other rows, such as totals and averages, and are no examples."""

import re

import numpy as np
import pandas as pd

from coldpac_utils.own_table import amounts, dates
from coldpac_utils.own_table.cells import MOSTLY, each, folded

_TOTAL = re.compile(r"(?:sub-? ?)?totals?(?: .*)?|.* (?:sub-?)?total|sum|summe|gesamt|totale")
_STATISTIC = re.compile(
    r"average|avg|mean|median|min(?:imum)?|max(?:imum)?|count|variance|sd|st(?:d|dev|d dev)"
    r"|standard deviation"
)


def summary_lines(table: pd.DataFrame) -> list[int]:
    """A label alone is not enough, since "Average" can be a grade and "Max" a name."""
    first = (table != "").to_numpy().argmax(1)
    words = pd.Series(table.to_numpy()[range(len(table)), first], dtype=object)
    words = pd.Series(each(words, lambda cell: folded(cell).rstrip(":.")))
    is_total, is_rare = words.str.fullmatch(_TOTAL), ~words.duplicated(keep=False)
    labelled = (is_total | (words.str.fullmatch(_STATISTIC) & is_rare)).to_numpy(bool)
    if labelled.mean() > 0.5:
        return []
    last = int(np.flatnonzero(~labelled)[-1])
    body = ~labelled & (np.arange(len(table)) != last)
    columns = [column for _, column in table.items()]
    numeric = [amounts.is_numeric(column[body]) for column in columns]
    # Each numeric column appears twice, once for each decimal mark.
    read = (amounts.both_readings(c) for c, own in zip(columns, numeric, strict=True) if own)
    values = pd.DataFrame(np.hstack([np.zeros((len(table), 0)), *read]))
    statistics = [getattr(values[body], name)() for name in ("mean", "median", "min", "max")]
    statistics += [values[body].count(), values[body].std(), values[body].var()]

    def adds_up(at: int, start: int) -> bool:
        """Whether some cell is its column's sum, and too large to be that by chance."""
        row, parts = values.iloc[at], values[start:at][body[start:at]]
        large = row.abs() > 1.5 * parts.abs().max()
        return len(parts) > 2 and any(large & np.isclose(row, parts.sum(), rtol=1e-4, atol=0))

    def equals(at: int, statistic: pd.Series) -> bool:
        """A spreadsheet shows its summaries rounded."""
        close = np.isclose(values.iloc[at], statistic, rtol=2e-3, atol=0.005).reshape(-1, 2).any(1)
        given = values.iloc[at].notna().to_numpy().reshape(-1, 2).any(1)
        return given.any() and close[given].all()

    # An unlabelled row of means is told from an example by several cells that all agree.
    varied = (values.iloc[last].notna() & (statistics[5] > 0.1)).to_numpy().reshape(-1, 2).any(1)
    found = [last] * int(adds_up(last, 0) or (varied.sum() >= 2 and equals(last, statistics[0])))
    body[last] = not found
    dated = {at: dates.could_be(columns[at][body]).mean() >= MOSTLY for at in {*first[labelled]}}
    for at in map(int, np.flatnonzero(labelled)):
        start = max((row + 1 for row in found if row < at), default=0)
        in_footer = at > last and (start > last or (is_total[at] and is_rare[at]))
        sums = is_total[at] and (adds_up(at, start) or adds_up(at, 0))
        agrees = not is_total[at] and any(equals(at, statistic) for statistic in statistics)
        found += [at] * int(numeric[first[at]] or dated[first[at]] or in_footer or sums or agrees)
    return sorted(table.index[found].tolist())
