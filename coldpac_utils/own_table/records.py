"""Turns a file into rows of cells, in each way that it might be meant."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from coldpac_utils.guest import silenced

MOST_ROWS, MOST_BYTES = 1_000_000, 300 * 10**6
_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # A byte-order mark overrides these.

Row = tuple[int, list[Any]]  # a line number, and its cells


class Readers(NamedTuple):
    """A reader for each worksheet of a "workbook", each delimiter of a "text", or a "parquet"."""

    kind: str
    readers: dict[str, Callable[[], Iterator[Row]]]
    categories: frozenset[str] = frozenset()  # the columns that the file's own types make so


class BrokenQuotation(ValueError):
    """A quotation mark would join rows. Under another delimiter the file may still be sound."""


def ways_to_read(path: Path) -> Readers:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if content.startswith(b"\x1f\x8b") and len(content) <= MOST_BYTES:
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_BYTES + 1)
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is damaged ({error}). Compress or copy it again.") from None
    if len(content) > MOST_BYTES:
        raise too_large("bytes")
    if content.startswith(b"PK\x03\x04"):
        return Readers("workbook", _worksheets(content, path))
    if content.startswith(b"PAR1") and b"\0" in content:
        return _parquet(content, path)
    lines = list(io.StringIO(_text(content, path), newline=""))
    return Readers("text", {mark: partial(_records, lines, mark) for mark in _DELIMITERS})


def too_large(what: str) -> ValueError:
    limit = f"{MOST_ROWS:,} rows" if what == "rows" else f"{MOST_BYTES // 10**6} MB when unpacked"
    return ValueError(f"The table has over {limit}. Give a random sample of its rows.")


def _stripped(raw: Iterable[Any]) -> list[Any]:
    return ["" if cell is None else cell.strip() if isinstance(cell, str) else cell for cell in raw]


def _text(content: bytes, path: Path) -> str:
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
    if "\0" in text[:4096]:
        raise ValueError(f"{path} is not text, .xlsx or Parquet. Save it as CSV or .xlsx.")
    if text.count("\n") > 2 * MOST_ROWS:  # That leaves room for blank lines.
        raise too_large("rows")
    return text.rstrip("\x1a")


def _records(lines: list[str], delimiter: str) -> Iterator[Row]:
    parse = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    reader, first, widest, above = parse(lines), 1, [""], [""]
    try:
        for cells in reader:
            own = lines[first - 1 : reader.line_num]
            if len(own) > 1 or any(cell.endswith(("\n", "\r")) for cell in cells[-1:]):
                list(parse(own, strict=True))
                # Two stray marks make one valid cell of the rows between them.
                if all(_is_like(above, line.split(delimiter)) for line in own):
                    raise csv.Error
            yield first, _stripped(cells)
            widest, above = max(widest, cells, key=len), cells or above
            first = reader.line_num + 1
    except csv.Error:
        place = max(0, len(next(parse([lines[first - 1][:100_000]]))) - 1)
        column = repr(widest[place].strip()) if place < len(widest) else place + 1
        raise BrokenQuotation(
            f"Line {first} has a broken quotation in column {column}, which would swallow the rows "
            'below it. Close it or remove it. Inside a quoted cell, write the mark twice: "".'
        ) from None


def _is_like(row: list[str], cells: list[str]) -> bool:
    """Whether the cells are as many as a row's, with a digit wherever it has one."""
    digits = [at for at, cell in enumerate(row) if re.search(r"\d", cell)]
    return len(cells) == len(row) > 1 and all(re.search(r"\d", cells[at]) for at in digits)


def _worksheets(content: bytes, path: Path) -> dict[str, Callable[[], Iterator[Row]]]:
    from openpyxl import load_workbook

    # Damage shows only as each part is read, and in errors of the zip, XML and Excel layers alike.
    damaged = ValueError(
        f"{path} is damaged, or is no Excel workbook. Open it in a spreadsheet program, and save "
        "it again as CSV or .xlsx."
    )

    def rows(sheet: Any) -> Iterator[Row]:
        try:
            sheet.reset_dimensions()  # Some programs write wrong dimensions.
            yield from enumerate(map(_stripped, sheet.iter_rows(values_only=True)), 1)
        except Exception as error:
            raise damaged from error

    # zipfile never unpacks more than a part declares.
    with suppress(BadZipFile, NotImplementedError), ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MOST_BYTES:
            raise too_large("bytes")
    try:
        with silenced(UserWarning):  # openpyxl warns of the styles that it does not know.
            book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    except Exception as error:
        raise damaged from error
    return {sheet.title: partial(rows, sheet) for sheet in book.worksheets}


def _parquet(content: bytes, path: Path) -> Readers:
    from pyarrow import ArrowException, BufferReader, parquet

    try:
        about = parquet.read_metadata(BufferReader(content))
        unpacked = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
        if about.num_rows > MOST_ROWS:
            raise too_large("rows")
        if max(unpacked, 8 * about.num_rows * about.num_columns) > MOST_BYTES:
            raise too_large("bytes")
        schema = about.schema.to_arrow_schema()
        # As a dictionary, a long text that recurs is held once.
        texts = [field.name for field in schema if str(field.type).endswith("string")]
        frame = parquet.read_table(BufferReader(content), read_dictionary=texts).to_pandas()
    except (ArrowException, OSError) as error:
        raise ValueError(f"{path} is a damaged Parquet file. Write or copy it again.") from error
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    # Digits that were saved as text are codes, such as postcodes.
    categories = {name for name in texts if all(map(str.isdigit, frame[name].dropna().unique()))}
    categories |= {field.name for field in schema if str(field.type).startswith("dictionary")}
    return Readers("parquet", {"": partial(_frame_rows, frame)}, frozenset(categories))


def plain_cell(cell: Any) -> Any:
    """A DataFrame's value as a spreadsheet would hold it."""
    if not (scalar := pd.api.types.is_scalar(cell)) or pd.isna(cell):
        return "" if scalar else str(cell)
    cell = cell.item() if isinstance(cell, np.bool_ | np.number) else cell
    return float(cell) if isinstance(cell, Decimal) else cell


def _frame_rows(frame: pd.DataFrame) -> Iterator[Row]:
    """The names count as line 1, as they would in a CSV of the same table."""
    values = (map(plain_cell, row) for row in frame.itertuples(index=False, name=None))
    return enumerate(map(_stripped, chain([map(str, frame.columns)], values)), 1)
