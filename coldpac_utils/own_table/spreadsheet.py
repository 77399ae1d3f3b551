"""Finds the table in a CSV or Excel file as people save it. Cells are not interpreted here."""

import csv
import io
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
from bs4 import UnicodeDammit

MOST_ROWS, MOST_COLUMNS, MOST_BYTES = 1_000_000, 500, 300 * 10**6
_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # A byte-order mark overrides these.
_TOP = 50  # The header must be within this many rows of the top.
_TOTALS = {"total", "totals", "sum", "grand total"}

Row = tuple[int, list[Any]]  # a line number, and its cells


@dataclass(frozen=True)
class Sheet:
    """`cells` are text, or numbers and dates from Excel, indexed by line. `notes` are for users."""

    cells: pd.DataFrame
    notes: list[str]
    delimiter: str | None = None


def folded(text: object) -> str:
    """The form in which names and categories are compared.

    >>> folded("  Sale\\u00a0 PRICE ")
    'sale price'
    """
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().split())


def read_sheet(path: Path, wanted: Collection[str]) -> Sheet:
    """Read the table whose header has the most of the `wanted` names."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is over {MOST_BYTES // 10**6} MB. Give a sample of its rows.")
    content, names = path.read_bytes(), set(map(folded, wanted))
    is_workbook = content.startswith(b"PK\x03\x04")
    if is_workbook:
        sheets = _worksheets(content, path)
        readers = {
            title: (lambda rows=rows: _filled(enumerate(rows(), 1))) for title, rows in sheets
        }
    else:
        text = _text(content, path)
        readers = {mark: (lambda mark=mark: _filled(_records(text, mark))) for mark in _DELIMITERS}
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
    if is_workbook and len(readers) > 1:
        notes.append(f"Read the worksheet “{way}”, and no other.")
    try:
        cells = _frame(islice(readers[way](), place, None), notes)
    except csv.Error as error:
        raise ValueError(f"{path} has a broken quotation ({error}). Save it again.") from None
    return Sheet(cells, notes, None if is_workbook else way)


def _text(content: bytes, path: Path) -> str:
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text[:4096]:
        raise ValueError(f"{path} is neither text nor .xlsx. Save it as CSV or .xlsx.")
    if text.count("\n") > 2 * MOST_ROWS:  # That leaves room for blank lines.
        raise _too_many_rows()
    return text.rstrip("\x1a")


def _worksheets(content: bytes, path: Path) -> list[tuple[str, Any]]:
    from openpyxl import load_workbook

    try:
        book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except (KeyError, OSError, ValueError, zipfile.BadZipFile):
        raise ValueError(f"{path} is no Excel workbook. Save it as CSV or .xlsx.") from None
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs write wrong dimensions.
    return [(s.title, lambda s=s: s.iter_rows(values_only=True)) for s in book.worksheets]


def _records(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    first = 1
    for cells in reader:
        # An unclosed quote would swallow the rows below it without a word.
        if reader.line_num > first and any(c.count(delimiter) > 20 and "\n" in c for c in cells):
            raise csv.Error(f"from line {first}")
        yield first, cells
        first = reader.line_num + 1


def _filled(rows: Iterable[tuple[int, Iterable[Any]]]) -> Iterator[Row]:
    """The rows that are not blank, with their cells stripped."""
    for line, raw in rows:
        cells = ["" if c is None else c.strip() if isinstance(c, str) else c for c in raw]
        if any(cell != "" for cell in cells):
            yield line, cells


def _top(rows: Iterator[Row]) -> list[Row]:
    top: list[Row] = []
    try:
        for row in islice(rows, _TOP):
            top.append(row)
    except csv.Error:  # The delimiter may be wrong, and another may work.
        pass
    return top


def _header_score(cells: list[Any], names: set[str]) -> tuple[int, int]:
    """The wanted names in a row, and its words. A lone cell is a title."""
    words = [folded(cell) for cell in cells if cell != ""]
    matches = (
        len(names.intersection(words)) if len(words) > 1 or len(cells) == 1 == len(names) else 0
    )
    return 2 * matches - (matches and len(words) == 1), sum(w[:1].isalpha() for w in words)


def _no_such_column(path: Path, wanted: Collection[str], header: list[Any]) -> ValueError:
    name, columns = next(iter(wanted)), [str(cell) for cell in header if cell != ""]
    close = get_close_matches(name, columns, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(map(repr, columns[:30])) + (", …" if len(columns) > 30 else "")
    return ValueError(f"{path} has no column {name!r}.{hint} Its header seems to be: {listed}.")


def _too_many_rows() -> ValueError:
    return ValueError(f"The table has over {MOST_ROWS:,} rows. Give a random sample of them.")


def _frame(rows: Iterator[Row], notes: list[str]) -> pd.DataFrame:
    _, header = next(rows)
    while header[-1] == "":
        header = header[:-1]
    if (width := len(header)) > MOST_COLUMNS:
        raise ValueError(f"The table has {width:,} columns. Keep at most {MOST_COLUMNS}.")
    kept, short = {}, []
    for line, cells in rows:
        if any(cell != "" for cell in cells[width:]):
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
        if len(kept) > MOST_ROWS:
            raise _too_many_rows()
    for line in list(kept)[-3:]:
        if folded(next(cell for cell in kept[line] if cell != "")).rstrip(":") in _TOTALS:
            notes.append(f"Left out line {line}, which holds totals.")
            del kept[line]
    if short:
        notes.append(
            f"{len(short):,} row(s), from line {short[0]}, end early: the rest is missing."
        )
    frame = pd.DataFrame(list(kept.values()), list(kept), _names(header), dtype=object)
    return frame.loc[
        :, [bool(n != "" or (frame[c] != "").any()) for n, c in zip(header, frame, strict=True)]
    ]


def _names(header: list[Any]) -> list[str]:
    names, seen = [], Counter[str]()
    for place, cell in enumerate(header, 1):
        name = " ".join(str(cell).split()) or f"(column {place})"
        seen[folded(name)] += 1
        names.append(name if seen[folded(name)] == 1 else f"{name} (column {place})")
    return names
