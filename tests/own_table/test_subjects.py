"""Copies and repeated subjects never buy a guarantee, by simulation with a known risk."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from simulated_tables import outcome, with_category, with_subjects
from sklearn.neighbors import KNeighborsClassifier

from coldpac_utils.bounds import holdout, kl_inverse
from coldpac_utils.own_table.spelling import Spelling
from coldpac_utils.own_table.table_study import study
from coldpac_utils.own_table.user_table import load_user_table
from coldpac_utils.publishing.report.page import page

TRIALS = 4  # If each bound fails one time in 20, two failures have a chance of 1.4%.


def noise(rng, rows=150, columns=5, levels=10):
    """Labels that nothing predicts, so that every predictor's risk on a new subject is a half."""
    frame = pd.DataFrame(rng.integers(levels, size=(rows, columns))).add_prefix("x")
    return frame.assign(y=rng.integers(2, size=rows))


def repeated(frame, times):
    return frame.loc[frame.index.repeat(times)]


def visits(rng, name, subjects=100, label=lambda number: number):
    rows = repeated(noise(rng, subjects, 3).astype(float), rng.integers(1, 8, subjects))
    rows[["x0", "x1", "x2"]] += rng.normal(0, 0.01, (len(rows), 3))
    return rows.assign(**{name: rows.index.map(label)})


def stamped(rng):
    rows = repeated(noise(rng), 4)
    return rows.assign(at=pd.date_range("2020", periods=600), token=[f"t{i}" for i in range(600)])


DEPENDENT = {
    "four copies": (lambda rng: repeated(noise(rng), 4), None),
    "a resample": (lambda rng: noise(rng).sample(500, replace=True, random_state=0), None),
    "copies with their own stamps": (stamped, None),
    "an identifier": (lambda rng: visits(rng, "patientid"), None),
    "a named group": (lambda rng: visits(rng, "ward", 40), "Ward"),
}


@pytest.fixture
def load(tmp_path):
    def read(frame, group=None):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return load_user_table(tmp_path / "t.csv", "y", None, Spelling(), 0, group)

    return read


def memorising_bound(table):
    """The nearest neighbour gains the most from a leak."""
    train, held_out = table.rows["train"], table.rows["held_out"]
    nearest = KNeighborsClassifier(1).fit(table.x[train], table.y[train])
    wrong = pd.Series(nearest.predict(table.x[held_out]) != table.y[held_out])
    if table.subjects.count == len(table.y):
        return holdout(int(wrong.sum()), len(wrong)), nearest
    means = wrong.groupby(table.subjects.of_row[held_out]).mean()
    return kl_inverse(means.mean(), np.log(20) / len(means)), nearest


@pytest.mark.parametrize("case", DEPENDENT)
def test_the_guarantee_covers_the_risk_of_a_new_subject(load, case):
    make, group = DEPENDENT[case]
    tables = [load(make(np.random.default_rng(seed)), group) for seed in range(TRIALS)]
    assert not any(table.subjects.doubt for table in tables)
    assert sum(memorising_bound(table)[0] < 0.5 for table in tables) <= 1


def test_without_the_grouping_that_simulation_fails(load):
    assert memorising_bound(load(repeated(noise(np.random.default_rng(0)), 4), "none"))[0] < 0.2


@pytest.mark.parametrize(("columns", "related"), [(3, False), (6, False), (3, True)])
def test_rows_that_repeat_by_chance_keep_a_guarantee_that_covers(load, columns, related):
    def draw(rng, rows):
        frame = noise(rng, rows, columns, levels=3)
        if related:
            frame["x1"] = frame.x1.where(rng.random(rows) < 0.2, frame.x0)
        return frame.assign(y=(frame.x0 == 0) ^ (rng.random(rows) < 0.1))

    failures = 0
    for rng in map(np.random.default_rng, range(TRIALS)):
        table, new = load(draw(rng, 600)), draw(rng, 4_000)
        assert not table.subjects.doubt and table.subjects.count == 600
        bound, nearest = memorising_bound(table)
        x = np.hstack([rule.inputs(new[rule.name], table.spelling) for rule in table.features])
        risk = (nearest.predict(x) != new.y).mean()
        failures += bound < risk
        assert bound < risk + 0.2
    assert failures <= 1


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: repeated(noise(rng, columns=3, levels=3), 4),
        lambda rng: repeated(noise(rng, columns=4, levels=3), rng.integers(1, 8, 150)),
        lambda rng: repeated(noise(rng, 30), 4),
    ],
)
def test_where_copies_cannot_be_told_from_chance_nothing_is_guaranteed(load, make):
    assert "--group" in load(make(np.random.default_rng(0))).subjects.doubt


@pytest.mark.parametrize(
    ("count", "size", "alike", "effect", "name", "spelling", "expected"),
    [
        (9, 60, 0.95, 1.0, "cut", "text", "asks"),
        (9, 20, 0.6, 1.0, "x9", "decimal", "asks"),
        (60, 21, 0.95, 0.5, "name", "text", "grouped"),
        (100, 5, 0.6, 1.0, "postcode", "whole", "grouped"),
        (100, 5, 0.95, 1.0, "when", "date", "grouped"),
        (500, 2, 0.95, 1.0, "patientid", "whole", "grouped"),
        (20, 20, 0.0, 1.0, "who", "text", "named"),
    ],
)
def test_subjects_are_found_whatever_their_name_and_type(
    load, count, size, alike, effect, name, spelling, expected
):
    rows = with_subjects(np.random.default_rng(0), count, size, alike, effect, name, spelling)
    table = load(rows)
    assert outcome(table, name) == expected
    if expected == "asks":
        assert f"--group {name}" in table.subjects.doubt
        table = load(rows, name)
    if expected != "named":
        train, held_out = (set(rows[name].iloc[table.rows[s]]) for s in ("train", "held_out"))
        assert not train & held_out and table.subjects.count == count and not table.subjects.doubt
        assert name not in [rule.name for rule in table.features]


@pytest.mark.parametrize(
    ("kind", "count"), [("cut", 5), ("cut", 100), ("grade", 9), ("postcode", 70), ("clock", 288)]
)
def test_an_ordinary_category_costs_neither_the_guarantee_nor_rows(load, kind, count):
    table = load(with_category(np.random.default_rng(0), 800, count, kind, 0.2, "patient_id"))
    assert not table.subjects.doubt and table.subjects.count == 800
    assert "patient_id" in [rule.name for rule in table.features]


def test_the_held_out_rows_play_no_part_in_the_measurement(load):
    rng = np.random.default_rng(0)
    rows = with_subjects(rng, 20, 20, 0.0, 1.0)
    before = load(rows)
    others = with_subjects(rng, 20, 5, 0.95, 1.0)
    rows.iloc[before.rows["held_out"]] = others.to_numpy()
    assert load(rows).subjects.familiar == before.subjects.familiar != ()


def test_visits_within_patients_lead_to_the_patients(load):
    rng = np.random.default_rng(0)
    scans = repeated(with_subjects(rng, 80, 4, 0.9, 1.0).reset_index(names="visit"), 2)
    scans[["x0", "x1"]] += rng.normal(0, 0.01, (len(scans), 2))
    assert load(scans).subjects.count == 80


def text_of(table):
    findings, _ = study(table, 0)
    html = BeautifulSoup(page(table, findings, "t.csv", 0), "html.parser")
    return findings, [" ".join(part.text.split()) for part in html.select("#headline, .caution")]


def test_the_first_screen_says_what_is_guaranteed_or_what_to_add(load):
    rng = np.random.default_rng(0)
    findings, (headline, useless) = text_of(load(with_subjects(rng, 60, 4, 0.95, 1.0)))
    assert findings.guarantee > 0.5 and "on a new “who”" in headline and "guess" in useless
    # Any of the nine columns, or none, could have been picked.
    assert (findings.certificates[0].n, findings.certificates[0].choices) == (15, 10)
    findings, (headline, why) = text_of(load(with_subjects(rng, 9, 20, 0.95, 1.0)))
    assert findings.guarantee is None and "Nothing is guaranteed" in headline
    assert "--group who" in why
    rows = with_subjects(rng, 10, 20, 0.0, 1.0).assign(at=pd.date_range("2020", periods=200))
    _, (headline, new_values, time, *_) = text_of(load(rows))
    assert "same mix of “who”" in headline and "--group who" in new_values and "“at”" in time
    assert load(rows.sample(frac=1, random_state=0)).ordered_by is None


def test_a_group_that_cannot_serve_is_refused(load):
    rows = visits(np.random.default_rng(0), "ward", label=lambda number: number % 4)
    for group, message in (("y", "names the target"), ("wrd", "mean 'ward'"), ("ward", "needs 6")):
        with pytest.raises(ValueError, match=message):
            load(rows, group)
