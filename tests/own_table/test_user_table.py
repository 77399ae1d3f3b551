"""Files as people save them give the arrays of the clean file, or an error that names the cause."""

import csv
import io
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from coldpac_utils.own_table import spreadsheet
from coldpac_utils.own_table.cells import Spelling
from coldpac_utils.own_table.user_table import load_user_table

HEADER = ["id", "Prix €", "area", "town", "sold"]
TOWNS = ["Zürich", "São Paulo", "Köln, Süd"]
ROWS = [
    [
        i + 1,
        1000.25 + 37.5 * (i * i % 53),
        i % 17 - 4.5,
        TOWNS[i % 3],
        date(2024, 1, 1) + timedelta(3 * i),
    ]
    for i in range(80)
]


def text(rows=ROWS, header=HEADER, number=str, day=str, **dialect):
    def spelt(cell):
        return (
            number(cell)
            if isinstance(cell, float)
            else day(cell)
            if isinstance(cell, date)
            else cell
        )

    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(
        [header, *([*map(spelt, r)] for r in rows)]
    )
    return buffer.getvalue()


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def with_column(name, value):
    return text([[*row, value(i)] for i, row in enumerate(ROWS)], [*HEADER, name])


@pytest.fixture
def load(tmp_path):
    def read(content, target="Prix €", task=None, **spelling):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_user_table(path, target, task, Spelling(**spelling), 0)

    return read


def workbook():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        pd.DataFrame({"About": ["Sales"]}).to_excel(writer, sheet_name="Notes")
        pd.DataFrame(ROWS, columns=HEADER).to_excel(
            writer, sheet_name="Sales", index=False, startrow=2, startcol=1
        )
    return buffer.getvalue()


def test_the_clean_file_gives_its_values(load):
    table = load(text())
    prices = table.target.centre + table.target.scale * table.y
    np.testing.assert_allclose(prices, [row[1] for row in ROWS], rtol=1e-6)
    assert [(c.name, c.kind) for c in table.features] == [
        ("area", "number"),
        ("sold", "date"),
        ("town", "category"),
    ]
    train = [ROWS[i][2] for i in table.rows["train"]]
    np.testing.assert_allclose(
        table.x[:, 0], ([r[2] for r in ROWS] - np.mean(train)) / np.std(train), atol=1e-6
    )
    assert sorted(np.concatenate(list(table.rows.values()))) == list(range(80))


VARIANTS = {
    "german": lambda: text(number=german, day="{:%d.%m.%Y}".format, delimiter=";").encode("cp1252"),
    "american": lambda: text(
        number=lambda v: f"${v:,.2f}" if v > 0 else f"(${-v})", day="{:%m/%d/%y}".format
    ),
    "unicode text": lambda: text(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "byte-order mark": lambda: text(quoting=csv.QUOTE_ALL, day="{:%d %b %Y}".format).encode(
        "utf-8-sig"
    ),
    "title and totals": lambda: (
        "Prix €,,,,\n\n" + text().replace("\n", "\n,,,,\n\n") + "Total,9,9,,\n"
    ),
    "spaces and case": lambda: text(
        header=[f" {name.upper()} " for name in HEADER], number=" {} ".format
    ),
    "column order": lambda: text([row[::-1] for row in ROWS], HEADER[::-1], lineterminator="\r"),
    "xlsx": workbook,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_arrays(load, name):
    clean, variant = load(text()), load(VARIANTS[name]())
    assert np.array_equal(clean.x, variant.x) and np.array_equal(clean.y, variant.y)


def test_an_ambiguous_number_or_date_is_asked_about_and_the_answer_used(load):
    thousands = text(number=lambda v: f"{int(abs(v)) % 900 + 1},250", delimiter=";")
    with pytest.raises(ValueError, match=r"'101,250' \(line 2\).*--decimal"):
        load(thousands)
    point, comma = (load(thousands, decimal=mark).target.centre for mark in ".,")
    assert point == pytest.approx(1000 * comma)
    dates = text(day=lambda d: f"{d.day % 12 + 1}/{d.month}/2024")
    with pytest.raises(ValueError, match=r"/2024' \(line \d+\).*--dates"):
        load(dates)
    assert not np.array_equal(load(dates, day_first=True).x, load(dates, day_first=False).x)


@pytest.mark.parametrize(
    ("value", "said", "inputs"),
    [
        (lambda i: 7, "constant", 0),
        (lambda i: f"user{i}", "identifier", 0),
        (lambda i: "n/a" if i % 4 else i % 9, "60 missing, replaced by the mean and flagged", 2),
        (lambda i: "about 3" if i == 5 else i % 9, "line 7 (“about 3”)", None),
        (lambda i: ["red", " RED", "None", ""][i % 4], "3 categories. A missing value", 3),
    ],
)
def test_each_columns_treatment_is_stated(load, value, said, inputs):
    table = load(with_column("extra", value))
    assert said in table.treatments["extra"] and set(table.treatments) == {*HEADER, "extra"}
    assert inputs in (None, table.x.shape[1] - load(text()).x.shape[1])


def test_the_task_is_guessed_and_rare_and_missing_labels_are_accounted_for(load):
    content = with_column("grade", lambda i: {0: "", 1: "9"}.get(i, ["1", "2.0", "2"][i % 3]))
    table = load(content, "GRADE")
    assert table.target.categories == ["1", "2"] and np.bincount(table.y).tolist() == [26, 52, 1]
    assert "line 2" in table.notes[0] and "line 3" in table.treatments["grade"]
    assert load(content, "grade", "regression").target.kind == "number"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (text(), {"target": "Prix"}, "no column 'Prix'. Did you mean 'Prix €'"),
        (text(), {"target": "town", "task": "regression"}, "--task classification"),
        (text(), {"task": "classification"}, "--task regression"),
        (text(ROWS[:9]), {}, "at least 50"),
        (text() + "81,1,5,2,x,2024-01-01\n", {}, "Line 82 has more cells"),
        (text() + '81,"1,5",2,x,2024-01-01\n', {}, "one decimal mark"),
        (
            text().replace('"', "").replace("Köln,", "").replace("São", '"São', 1),
            {},
            "broken quotation",
        ),
        (with_column("prix €", str), {}, "2 columns are called"),
        (text([row[:2] for row in ROWS], HEADER[:2]), {}, "make 0 inputs"),
        ("Prix €," + ",".join(map(str, range(600))), {}, "at most 500"),
        (b"\xd0\xcf\x11\xe0\0\0", {}, "Save it as CSV"),
        (b"PK\x03\x04junk", {}, "no Excel workbook"),
        ("", {}, "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_table_that_cannot_serve_is_refused_with_the_cure(load, content, options, message):
    with pytest.raises(ValueError, match=message):
        load(content, **options)


@pytest.mark.parametrize("limit", [30, 79])
def test_too_many_rows_are_refused(load, monkeypatch, limit):
    monkeypatch.setattr(spreadsheet, "MOST_ROWS", limit)
    with pytest.raises(ValueError, match=f"over {limit} rows"):
        load(text())
