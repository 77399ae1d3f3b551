"""Files as people save them give the arrays of the clean file, or an error that names the cause."""

import csv
import gzip
import io
import zipfile
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from coldpac_utils.own_table import records
from coldpac_utils.own_table.spelling import Spelling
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
        return load_user_table(path, target, task, Spelling(**spelling), 0, "none")

    return read


def workbook():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        pd.DataFrame({"About": ["Sales"]}).to_excel(writer, sheet_name="Notes")
        pd.DataFrame(ROWS, columns=HEADER).to_excel(
            writer, sheet_name="Sales", index=False, startrow=2, startcol=1
        )
    return buffer.getvalue()


def parquet():
    return pd.DataFrame(ROWS, columns=HEADER).set_index("id").to_parquet()


def with_damaged_sheet():
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook())) as whole, zipfile.ZipFile(buffer, "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, whole.read(name)[: -900 if "sheet2" in name else None])
    return buffer.getvalue()


def summed(rows, label):
    return [label, sum(row[1] for row in rows), sum(row[2] for row in rows), "", ""]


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
    "gzip": lambda: gzip.compress(text().encode()),
    "parquet": parquet,
    "unlabelled total": lambda: text([*ROWS, summed(ROWS, "")]),
    "several summaries": lambda: text(
        [*ROWS, summed(ROWS, "Total:"), ["Average", 9, 9], ["Max", 1]]
    ),
    "subtotals": lambda: text(
        [*ROWS[:30], summed(ROWS[:30], "Q1 total"), *ROWS[30:], summed(ROWS[30:], "Subtotal")]
    ),
    "summaries labelled among text": lambda: text(
        [*(row[::-1] for row in ROWS), ["", "Max", 11.5, max(row[1] for row in ROWS), ""]],
        HEADER[::-1],
    ),
    "accounting": lambda: text(number=lambda v: f" $ {v:,.2f} " if v > 0 else f" $({-v:,.2f})"),
    "other currencies": lambda: text(number=lambda v: f"{v} zł" if v < 99 else f"R$ {v:,.2f}"),
    "short years": lambda: text(day="{:%d/%m/%y}".format),
    "dates in words": lambda: text(day="{:%A, %B %dth %Y 12:00 AM}".format),
    "short named dates": lambda: text(day="{:%d-%b-%y}".format),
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
    assert not np.array_equal(*(load(dates, orders=[o]).x for o in ("day-first", "month-first")))


@pytest.mark.parametrize(
    ("value", "said", "inputs"),
    [
        (lambda i: 7, "one value", 0),
        (lambda i: ["2. Married", "2. Married", "1. Single"][i % 3], "2 categories", 2),
        (lambda i: f"user{i}", "identifier", 0),
        (lambda i: "n/a" if i % 4 else i % 9, "60 missing, replaced by the mean and flagged", 2),
        (lambda i: "about 3" if i == 5 else i % 9, "'about 3' (line 7)", None),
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
        (with_damaged_sheet(), {}, "is damaged"),
        (parquet()[:-50], {}, "damaged Parquet"),
        (gzip.compress(text().encode())[:-50], {}, "is damaged"),
        (
            with_column("x", lambda i: "$€"[i % 2] + str(i % 9)),
            {},
            r"'\$0' \(line 2\).*one currency",
        ),
        (text(), {"missing": ["size=0"]}, "--missing: the table has no column 'size'"),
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
    monkeypatch.setattr(records, "MOST_ROWS", limit)
    with pytest.raises(ValueError, match=f"over {limit} rows"):
        load(text())


@pytest.mark.parametrize(
    "marks", [{78: '"big'}, {79: '"big'}, {9: '"big', 12: '3"'}, {9: '"a', 12: '"b"'}]
)
def test_a_stray_quotation_mark_never_swallows_rows(load, marks):
    rows = "".join(f"{i * i % 53}.5,{marks.get(i, 'ok')},{i % 7}\n" for i in range(80))
    with pytest.raises(ValueError, match=f"Line {min(marks) + 2} .* in column 'size'"):
        load(f"y,size,x\n{rows}", "y")


def test_a_quoted_cell_may_run_over_lines(load):
    note = "one, " * 25 + "\ntwo, 3, 4"
    assert len(load(with_column("note", lambda i: note if i % 9 else "x")).y) == len(ROWS)


def test_rows_that_only_sound_like_summaries_stay(load):
    rows = [
        [name, *row[1:]]
        for name, row in zip(["Ann", "Average"] * 39 + ["Min", "Max"], ROWS, strict=True)
    ]
    assert len(load(text(rows)).y) == len(ROWS)


@pytest.mark.parametrize(
    ("code", "given"), [("-200.0", "-200"), ("9999", "Extra=9999"), ("-1", "-1")]
)
def test_a_code_for_missing_is_asked_about_and_then_is_an_empty_cell(load, code, given):
    coded, empty = (
        with_column("extra", lambda i, c=c: 20 + i % 31 if i % 9 else c) for c in (code, "")
    )
    with pytest.raises(ValueError, match=rf"'extra', '{code}' \(line 2\).*--missing="):
        load(coded)
    assert np.array_equal(load(coded, missing=[given]).x, load(empty).x)
    assert len(load(coded, "extra", missing=[given]).y) == 71
    assert len(load(coded, "extra", missing=["none"]).y) == 80


@pytest.mark.parametrize(
    "value", [lambda i: i % 12 - 1, lambda i: 20 + i, lambda i: 10 * (i % 41) - 200]
)
def test_an_ordinary_extreme_is_no_code(load, value):
    load(with_column("extra", value))


def when(load, form, first, step, **options):
    """The inputs from a column of dates in some form, and from the same dates written in full."""
    days = pd.date_range(first, periods=len(ROWS), freq=step)
    contents = (with_column("when", lambda i, f=f: days[i].strftime(f)) for f in (form, "%Y-%m-%d"))
    return [load(content, **options).x for content in contents]


@pytest.mark.parametrize(
    ("form", "first", "step", "options", "asks"),
    [
        ("%m/%d/%y", "1940", "229D", {}, None),
        ("%d %b %y", "1985", "140D", {}, None),
        ("%b-%y", "2012", "MS", {}, None),
        ("%d/%m/%y", "1926", "451D", {"first_year": 1926}, "--first-year"),
        ("%y-%m-%d", "2012", "MS", {"orders": ["year-first"]}, "--dates year-first"),
        ("%b-%d", "2000", "3D", {"orders": ["no-year"]}, "--dates no-year"),
    ],
)
def test_short_years_are_read_in_their_century_or_asked_about(
    load, form, first, step, options, asks
):
    if asks:
        with pytest.raises(ValueError, match=rf"'when', '.*' \(line \d+\).*{asks}"):
            when(load, form, first, step)
    assert np.array_equal(*when(load, form, first, step, **options))


def test_the_last_possible_date_means_none(load):
    never, empty = (
        load(with_column("until", lambda i, d=d: f"2020-01-{i % 28 + 1:02}" if i % 3 else d))
        for d in ("9999-12-31", "")
    )
    assert np.array_equal(never.x, empty.x) and "nreadable" not in never.treatments["until"]


def test_indian_grouping_and_an_accountants_zero_are_numbers(load):
    spelt = load(with_column("rent", lambda i: f"₹ 1,{i + 10},500" if i % 5 else "₹ -"))
    plain = load(with_column("rent", lambda i: 100_500 + 1000 * (i + 10) if i % 5 else 0))
    assert np.array_equal(spelt.x, plain.x)


def test_what_shows_only_outside_the_training_rows_is_said_so(load):
    odd = load(text()).rows["held_out"][0]
    rare = load(with_column("extra", lambda i: "rear" if i == odd else "front"))
    assert "in all the training rows" in rare.treatments["extra"]
    wild = load(with_column("extra", lambda i: 5000 if i == odd else i % 7))
    assert (
        f"Clipped at 10 standard deviations: 1 row, '5000' (line {odd + 2})"
        in wild.treatments["extra"]
    )


def numbers_of(table, name="extra"):
    """What was read from the target, if it has this name, or else from the last input."""
    if table.target.name == name:
        return table.target.centre + table.target.scale * table.y
    rule = table.features[-1]
    return rule.centre + rule.scale * table.x[:, -1]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        (lambda i: f"{50 + i % 7} bhp", lambda i: 50 + i % 7),
        (lambda i: f"{i % 3 + 1} year{'s' * (i % 3 > 0)}", lambda i: i % 3 + 1),
        (lambda i: f"{i % 9},5 m²", lambda i: i % 9 + 0.5),
        (lambda i: f"{i % 9}m", lambda i: i % 9),
        (lambda i: [f"${i}.5M", f"${i}K"][i % 2], lambda i: [(i + 0.5) * 1e6, i * 1e3][i % 2]),
        (lambda i: ["950", f"{i}.2k"][i % 2], lambda i: [950, 1000 * i + 200][i % 2]),
        (lambda i: [f"2h {i % 60}m", "19h"][i % 2], lambda i: [120 + i % 60, 1140][i % 2]),
        (lambda i: f"1 hr {i % 9} mins", lambda i: 60 + i % 9),
        (lambda i: f"{i % 24:02}:30", lambda i: i % 24 * 60 + 30),
        (lambda i: f"{i % 12 or 12} {'AP'[i % 24 // 12]}M", lambda i: i % 24 * 60),
    ],
)
def test_units_amounts_and_times_are_numbers(load, cell, value):
    table = load("y,z\n" + "".join(f'{i * i % 53},"{cell(i)}"\n' for i in range(80)), "y")
    expected = list(map(value, range(80)))
    np.testing.assert_allclose(numbers_of(table), expected, atol=1e-6 * max(expected))


def test_an_abbreviated_target_is_a_regression_on_the_rows_that_have_one(load):
    table = load(with_column("extra", lambda i: f"${i}.5M" if i % 4 else "-"), "extra")
    np.testing.assert_allclose(
        numbers_of(table), [(i + 0.5) * 1e6 for i in range(80) if i % 4], 1e-5
    )
    assert table.left_out == 20


@pytest.mark.parametrize(
    ("cell", "kind", "unreadable"),
    [
        (lambda i: f"{i} kmpl" if i % 20 else f"{i} km/kg", "number", 4),
        (lambda i: f"{i}Y" if i % 4 else "6M", "number", 0),
        (lambda i: i % 31 if i % 4 else "ask us", "number", 20),
        (lambda i: f"{i % 24}:10" + " 22 Mar" * (i % 4 == 0), "number", 20),
        (lambda i: f"{i % 60}:10" if i % 4 else "1:02:10", "number", 0),
        (lambda i: f"{i % 28 + 1} Mar" + " 2020" * (i % 20 > 0), "date", 4),
        (lambda i: f"Mar {i % 28 + 1}" + ", 2020" * (i % 4 > 0), "date", 20),
    ],
)
def test_a_column_with_two_readings_is_asked_about(load, cell, kind, unreadable):
    content = with_column("extra", cell)
    with pytest.raises(ValueError, match=rf"'extra'.*\(line \d+\).*--type extra={kind}"):
        load(content)
    said = load(content, types=[f"Extra={kind}"]).treatments["extra"]
    assert said.lower().startswith(kind)
    assert f"so missing: {unreadable} rows" in said if unreadable else "missing" not in said
    assert np.array_equal(load(content, types=["extra=ignore"]).x, load(text()).x)


def test_one_impossible_date_does_not_turn_days_into_years(load):
    content = text(day="{:%d/%m/%y}".format).replace("04/01/24", "31/02/24")
    with pytest.raises(ValueError, match=r"'31/02/24'.*--type sold=date"):
        load(content)
    assert "run from 2024-01" in load(content, types=["sold=date"]).treatments["sold"]


def test_all_questions_come_at_once(load):
    rows = [[*row, i if i % 4 else "x", f"{i % 12 + 1}/1/2020"] for i, row in enumerate(ROWS)]
    with pytest.raises(ValueError, match=r"--type 'a b=number'.*--dates day-first"):
        load(text(rows, [*HEADER, "a b", "c"]))


def test_months_as_excel_saves_them_keep_their_years(load):
    months = pd.date_range("1985", periods=80, freq="4MS")
    spelt = [f"{m.year - 2000}-{m:%b}" if m.year > 2000 else f"{m:%b-%y}" for m in months]
    full = load(with_column("when", lambda i: months[i].date()))
    assert np.array_equal(load(with_column("when", spelt.__getitem__)).x, full.x)
    with pytest.raises(ValueError, match="--dates no-day or --dates no-year"):
        load(with_column("when", lambda i: f"{i % 28 + 1}-Oct"))


def test_the_users_labels_are_kept(load):
    genes = with_column("y", lambda i: ["AA", "Aa", "aa", "NA"][i % 4])
    with pytest.raises(ValueError, match=r"'AA' \(line 2\) and 'Aa' \(line 3\).*y=category"):
        load(genes, "y")
    table = load(genes, "y", types=["y=category"])
    assert table.target.categories == ["AA", "Aa", "aa", "NA"] and not table.left_out
    assert table.y.tolist() == [i % 4 for i in range(80)]
    regions = with_column("y", lambda i: ["EU", "ASIA", "NA", "EU"][i % 4])
    assert "--missing y=NA" in load(regions, "y").treatments["y"]
    assert load(regions, "y", missing=["y=NA"]).left_out == 20
    stars = load(with_column("y", lambda i: i % 3 if i % 16 else "5+"), "y")
    assert stars.target.kind == "class" and not stars.left_out


def test_parquets_own_types_are_taken_as_they_are(load):
    at = np.arange(80)
    frame = pd.DataFrame({"flag": at % 2 == 0, "kids": at % 4, "y": at * at % 53})
    frame["code"], frame["grade"] = [f"{i % 3:05}" for i in at], pd.Categorical(list("Aa12") * 20)
    frame["took"] = pd.to_timedelta(at % 7, "h")
    table = load(frame.convert_dtypes().to_parquet(), "y")
    kinds = {rule.name: rule.categories or rule.kind for rule in table.features}
    assert sorted(kinds.pop("flag")) == ["false", "true"]
    assert load(frame.convert_dtypes().to_parquet(), "flag").target.typed_labels() == [False, True]
    assert sorted(kinds.pop("code")) == ["00000", "00001", "00002"]
    assert sorted(kinds.pop("grade")) == list("12Aa") and set(kinds.values()) == {"number"}
    np.testing.assert_allclose(numbers_of(table), at % 7 * 60, atol=1e-3)
    np.testing.assert_allclose(numbers_of(table, "y"), frame.y, atol=1e-4)


@pytest.mark.parametrize("kind", ["excel", "parquet"])
def test_the_size_limit_is_on_what_a_file_unpacks_to(load, monkeypatch, kind):
    frame, buffer = pd.DataFrame({"y": range(80), "a": "a" * 3000}), io.BytesIO()
    getattr(frame, f"to_{kind}")(buffer)
    monkeypatch.setattr(records, "MOST_BYTES", 100_000)
    assert len(buffer.getvalue()) < 20_000
    with pytest.raises(ValueError, match="when unpacked"):
        load(buffer.getvalue(), "y")
