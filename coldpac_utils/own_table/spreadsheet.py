"""Finds the table in a file as people save it. Cells are not interpreted here."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any

import pandas as pd

from coldpac_utils.own_table import records
from coldpac_utils.own_table.cells import folded
from coldpac_utils.own_table.records import Row

MOST_COLUMNS = 500
_TOP = 50  # The header must be within this many rows of the top.


@dataclass(frozen=True)
class Sheet:
    """`cells` are text, or numbers and dates from Excel, indexed by line. `notes` are for users."""

    cells: pd.DataFrame
    notes: list[str]
    delimiter: str | None = None
    categories: frozenset[str] = frozenset()


def read_sheet(path: Path, wanted: Collection[str], *, keep_empty: bool = False) -> Sheet:
    """Read the table whose header has the most of the `wanted` names.

    With `keep_empty`, a row whose cells are all empty is a row too, unless only such rows follow.
    """
    (kind, readers, categories), names = records.ways_to_read(path), set(map(folded, wanted))
    tops = {way: _top(reader()) for way, reader in readers.items()}
    scores = {
        (way, place): _header_score(cells, names)
        for way, top in tops.items()
        for place, (_, cells) in enumerate(top)
    }
    if not scores:
        raise ValueError(f"{path} is empty. It needs a header, then a row per example.")
    way, place = max(scores, key=lambda key: scores[key][0])
    if not scores[way, place][0]:
        way, place = max(scores, key=lambda key: scores[key][1])
        raise _no_such_column(path, wanted, tops[way][place][1])
    notes = [f"Skipped {place} line(s) above the header."] if place else []
    if kind == "workbook" and len(readers) > 1:
        notes.append(f"Read the worksheet “{way}”, and no other.")
    rows = dropwhile(lambda row: row[0] < tops[way][place][0], readers[way]())
    delimiter, typed = way if kind == "text" else None, frozenset(map(folded, categories))
    return Sheet(_frame(rows, notes, keep_empty), notes, delimiter, typed)


def column_named(table: pd.DataFrame, wanted: str, option: str) -> str:
    """The table's own spelling of a name that the user gave to an option."""

    def bare(name: str) -> str:
        return folded(name).split(" (column ")[0]

    found = [name for name in table if bare(name) == bare(wanted)]
    if not found:
        raise _no_such_column(f"{option}: the table", [wanted], list(table))
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are called {found[0]!r}. Rename all but one.")
    return found[0]


def _is_filled(cells: Iterable[Any]) -> bool:
    return any(cell != "" for cell in cells)


def _top(rows: Iterator[Row]) -> list[Row]:
    top: list[Row] = []
    with suppress(records.BrokenQuotation):
        top.extend(islice((row for row in rows if _is_filled(row[1])), _TOP))
    return top


def _header_score(cells: list[Any], names: set[str]) -> tuple[int, int]:
    """The wanted names in a row, and its words. A lone cell is a title."""
    words = [folded(cell) for cell in cells if cell != ""]
    matches = len(names & {*words}) if len(words) > 1 or len(cells) == 1 == len(names) else 0
    return 2 * matches - (matches and len(words) == 1), sum(w[:1].isalpha() for w in words)


def _no_such_column(path: Path | str, wanted: Collection[str], header: list[Any]) -> ValueError:
    name, columns = next(iter(wanted)), [str(cell) for cell in header if cell != ""]
    close = get_close_matches(name, columns, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(map(repr, columns[:30])) + (", …" if len(columns) > 30 else "")
    return ValueError(f"{path} has no column {name!r}.{hint} Its header seems to be: {listed}.")


def _frame(rows: Iterator[Row], notes: list[str], keep_empty: bool) -> pd.DataFrame:
    _, header = next(rows)
    while header[-1] == "":
        header = header[:-1]
    if (width := len(header)) > MOST_COLUMNS:
        raise ValueError(f"The table has {width:,} columns. Keep at most {MOST_COLUMNS}.")
    kept, short, size = {}, [], 0
    for line, cells in rows:
        # A workbook stores a text once, however many cells show it.
        size += max(width, len(cells)) + sum(len(cell) for cell in cells if isinstance(cell, str))
        if size > records.MOST_BYTES:
            raise records.too_large("bytes")
        if not (_is_filled(cells) or (keep_empty and len(cells) >= width)):
            continue
        if _is_filled(cells[width:]):
            raise ValueError(
                f"Line {line} has more cells than the header's {width}. Name every column, and "
                "quote any value that holds the delimiter, such as a decimal comma."
            )
        if cells[:width] == header:
            notes.append(f"Left out line {line}, which repeats the header.")
            continue
        if len(cells) < width:
            short.append(line)
        kept[line] = (cells + [""] * width)[:width] if len(cells) != width else cells
        if len(kept) > records.MOST_ROWS:
            raise records.too_large("rows")
    while kept and not _is_filled(kept[next(reversed(kept))]):
        kept.popitem()
    if short:
        notes.append(f"{len(short):,} row(s), from line {short[0]}, end early, and so have gaps.")
    frame = pd.DataFrame(list(kept.values()), list(kept), _names(header), dtype=object)
    return frame.loc[:, (frame != "").any().to_numpy() | [name != "" for name in header]]


def _names(header: list[Any]) -> list[str]:
    names, seen = [], Counter[str]()
    for place, cell in enumerate(header, 1):
        name = " ".join(str(cell).split()) or f"(column {place})"
        seen[folded(name)] += 1
        names.append(name if seen[folded(name)] == 1 else f"{name} (column {place})")
    return names
