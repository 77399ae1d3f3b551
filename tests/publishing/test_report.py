import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy.stats import binom

import coldpac_utils as cp
from coldpac_utils.own_table.spelling import Spelling
from coldpac_utils.own_table.table_study import study
from coldpac_utils.own_table.user_table import load_user_table
from coldpac_utils.publishing import PublishingError, report
from coldpac_utils.publishing.cli import main
from coldpac_utils.publishing.destination import Destination
from coldpac_utils.publishing.report.page import page

HOSTILE = '=<b id="x">$\\frac{$ {{ 1 }} "\'é\\'
NOISE = 5000


def houses(count, seed):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(30, 200, count).round(1), rng.choice(["a", HOSTILE], count)
    price = 1000 * area + 40_000 * (town == "a") + rng.normal(0, NOISE, count)
    return pd.DataFrame({"area": area, "town": town, HOSTILE: price.round(2)})


def arguments(folder):
    return [
        "report",
        str(folder / "mes {maisons}.csv"),
        "--target",
        HOSTILE,
        "--out",
        str(folder / "out"),
    ]


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("données")
    houses(4000, 0).to_csv(folder / "mes {maisons}.csv", index=False)
    assert main(arguments(folder)) == 0
    return folder


def test_the_predictor_is_calibrated_on_new_rows_and_within_its_guarantee(reported):
    new, predictor = houses(3000, 1), cp.load_predictor(reported / "out")
    found = predictor.predict(new.drop(columns=HOSTILE)[["town", "area"]].rename(columns=str.upper))
    errors = (found.prediction - new[HOSTILE]).abs()
    html = BeautifulSoup((reported / "out/report.html").read_bytes(), "html.parser")
    promised = float(html.strong.text.split()[-1].replace(",", ""))
    assert 0.7 * NOISE < errors.mean() < promised < 2.5 * NOISE
    assert (errors < 2 * found.deviation).mean() == pytest.approx(0.95, abs=0.04)
    assert new[HOSTILE].between(found.lower, found.upper).mean() == pytest.approx(0.95, abs=0.04)
    new[:3].to_csv(reported / "new.csv", sep=";", decimal=",", index=False)
    by_line = found[:3].set_axis(pd.Index([2, 3, 4], name="line"))
    pd.testing.assert_frame_equal(predictor.predict(reported / "new.csv"), by_line, rtol=1e-4)
    with pytest.raises(ValueError, match=r"lack the column.*'town'"):
        predictor.predict(new[["area"]])
    table = pd.read_csv(reported / "out/results.csv")
    validation = table.query("split == 'validation'")
    best = validation[validation.chosen].squeeze()
    headline = table.query("split == 'held_out' and chosen").headline_error.item()
    assert (
        f"missed by {float(f'{headline:.3g}'):,.0f} on average" in html.select_one("#headline").text
    )
    assert best.nll == validation.nll.min()  # At the file's six digits, the coldest λ can tie.
    assert best.lam == predictor.posterior.lam and 0.8 < best.rmse / NOISE < 1.4


def test_names_stay_text_and_the_page_needs_no_other_file(reported):
    html = BeautifulSoup((reported / "out/report.html").read_bytes(), "html.parser")
    assert html.h1.text == f"Predicting “{HOSTILE}”" and not html.select("#x, script, link")
    assert all(image["src"].startswith("data:") for image in html.select("img"))
    assert "=" not in (reported / "out/results.csv").read_text()


def test_a_failed_run_says_one_line_and_leaves_the_earlier_report(
    reported, monkeypatch, capsys, snapshot
):
    before = snapshot(reported / "out")

    def fail(jobs):
        open(jobs[0].parameters["out"] + "/report.html", "w").close()
        raise PublishingError("It failed.\nSee the log.")

    monkeypatch.setattr(report, "execute", fail)
    for extra in ([], ["--target", "nothing"], ["--seed", "-1"], ["--type", "area=text"]):
        assert main(arguments(reported) + extra) == 1
        assert len(capsys.readouterr().err.splitlines()) == 1
    assert snapshot(reported / "out") == before


def test_a_users_own_file_is_not_replaced(tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.csv").write_text("mine")
    assert main(arguments(tmp_path)) == 1 and "results.csv" in capsys.readouterr().err
    assert (tmp_path / "out/results.csv").read_text() == "mine"


def test_the_classification_guarantee_is_of_the_saved_predictor(tmp_path):
    rows = houses(600, 0)
    rows.to_csv(tmp_path / "t.csv", index=False)
    table = load_user_table(tmp_path / "t.csv", "town", None, Spelling(), 0)
    findings, predictor = study(table, 0)
    predictor.save(tmp_path)
    held_out = rows.iloc[table.rows["held_out"]]
    found = cp.load_predictor(tmp_path).predict(held_out)
    assert list(found) == ["prediction", f"p({HOSTILE})", "p(a)"]
    wrong = (found.prediction != held_out.town).sum()
    assert binom.cdf(wrong, len(held_out), findings.guarantee) == pytest.approx(0.05)
    assert findings.guarantee < 0.1 < findings.gain("error", "trivial")[0]
    report.write_report(table, findings, "t.csv", 0, tmp_path)
    assert "predictor's error rate on a new row is" in (tmp_path / "report.html").read_text("utf-8")
    assert cp.load_certificate(tmp_path / "certificate.json").bound == findings.guarantee
    bounds = (
        cp.load_certificate(tmp_path / "certificate-by-class.json").table.set_index("group").bound
    )
    for label, rows in held_out.groupby("town"):
        wrong = (found.prediction[rows.index] != label).sum()
        assert binom.cdf(wrong, len(rows), bounds[label]) == pytest.approx(0.05 / 2)

    saved = json.loads((tmp_path / "predictor.json").read_text())
    for change, message in (({"format_version": 4}, "Upgrade"), ({"target": {}}, "damaged")):
        (tmp_path / "predictor.json").write_text(json.dumps(saved | change))
        with pytest.raises(ValueError, match=message):
            cp.load_predictor(tmp_path)


@pytest.mark.filterwarnings("ignore:In column 'Town'")
def test_a_predictor_of_format_version_1_still_opens():
    predictor = cp.load_predictor(Path(__file__).with_name("predictor-v1"))
    found = predictor.predict(pd.DataFrame({"Town": ["Köln", "elsewhere"], "area": ["12,5", None]}))
    # Its network is the sum of the two inputs, and its target has centre 100 and scale 10.
    assert found.prediction.tolist() == pytest.approx([100 + 10 * (0.5 + 1), 100])
    assert list(found) == ["prediction", "deviation"] and (found.deviation > 10).all()


def test_a_classifier_of_format_version_1_gives_the_numbers_that_its_release_gave():
    predictor = cp.load_predictor(Path(__file__).with_name("classifier-v1"))
    found = predictor.predict(pd.DataFrame({"age": [20, 50, 75], "town": ["Rye", "Ely", "Ely"]}))
    assert list(found) == ["prediction", "p(0)", "p(1)", "p((other))"]
    assert found["p(1)"].tolist() == pytest.approx([0.0439672, 0.7706897, 0.9858839], abs=1e-6)
    assert found.prediction.tolist() == [0, 1, 1]


@pytest.mark.parametrize("name", ["predictor-v2", "classifier-v2"])
def test_a_predictor_of_format_version_2_gives_the_answers_that_its_release_gave(name, tmp_path):
    folder, out = Path(__file__).with_name(name), tmp_path / "answers.csv"
    assert main(["predict", str(folder), str(folder / "rows.csv"), "--out", str(out)]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(out), pd.read_csv(folder / out.name), rtol=1e-5)


@pytest.mark.parametrize("renames", range(1, 5))
def test_a_kill_between_two_renames_never_mixes_predictors(
    reported, tmp_path, monkeypatch, renames
):
    old, new = Path(__file__).with_name("predictor-v2"), tmp_path / "new"
    new.mkdir()
    for name in set(report.FILES) - {"certificate-by-class.json"}:
        shutil.copy(reported / "out" / name, new)
    destination, move, moved = Destination(tmp_path / "out", "report"), Path.replace, []
    destination.publish(old)

    def replace(self, to):
        if len(moved) == renames:
            raise KeyboardInterrupt
        moved.append(move(self, to))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        destination.publish(new)
    files = [(tmp_path / "out" / name).read_bytes() for name in report.FILES[-2:]]
    if any(
        files == [(one / name).read_bytes() for name in report.FILES[-2:]] for one in (old, new)
    ):
        assert cp.load_predictor(tmp_path / "out").target.name in ("price", HOSTILE)
    else:
        with pytest.raises(ValueError, match="does not belong with"):
            cp.load_predictor(tmp_path / "out")


def test_the_guarantee_is_about_the_users_labels(tmp_path):
    x = np.random.default_rng(0).normal(size=400).round(3)
    y = np.where(x > 0.5, "NA", np.where(x > 0, "EU", [f"rare {i}" for i in range(400)]))
    rows = pd.DataFrame({"x": x, "y": ["", "", *y[2:]]})
    rows.to_csv(tmp_path / "t.csv", index=False)
    table = load_user_table(tmp_path / "t.csv", "y", None, Spelling(), 0, "none")
    findings, predictor = study(table, 0)
    held_out = rows[2:].iloc[table.rows["held_out"]]
    wrong = predictor.predict(held_out).prediction != held_out.y
    assert findings.guarantee > findings.certificates[0].empirical == pytest.approx(wrong.mean())
    assert wrong.mean() > 0.4 and list(findings.certificates[1].table.group) == [
        "(other)",
        "EU",
        "NA",
    ]
    assert "unlike the 2 rows that had to be left out" in page(table, findings, "t.csv", 0)


@pytest.mark.filterwarnings("ignore:In column")
def test_predict_reads_columns_as_the_report_was_told_to(tmp_path):
    rng = np.random.default_rng(0)
    power, code = rng.integers(50, 150, 300), rng.integers(3, size=300)
    rows = pd.DataFrame({"power": [f"{p} bhp" for p in power], "code": code, "note": code * 7})
    rows["day"] = [f"{1 + p % 12}/{1 + p % 7}/2020" for p in power]
    rows.assign(y=np.maximum(0, power - 100) + 0.5 * code).to_csv(tmp_path / "t.csv", index=False)
    given = Spelling(orders=["day-first"], types=["code=category", "note=ignore"])
    table = load_user_table(tmp_path / "t.csv", "y", None, given, 0, "none")
    trained = study(table, 0)[1]
    trained.save(tmp_path)
    predictor = cp.load_predictor(tmp_path)
    found = predictor.predict(rows.drop(columns="note"))
    pd.testing.assert_frame_equal(found, trained.from_inputs(table.x))
    assert table.features[0].kind == "category" and trained.gaussians(table.x)[0].min() < 0
    assert found.prediction.between(found.lower, found.upper).all()
    with pytest.warns(UserWarning, match="unreadable.*'70 kW'"):
        predictor.predict(rows[:1].assign(power="70 kW"))


def test_predict_gives_a_row_for_each_row_and_says_what_it_could_not_use(reported, capsys):
    new, out = reported / "rows.csv", reported / "made/predictions.csv"
    new.write_text("name,area,town\nx,50,a\nSum,3 kg,a\n,,\ny,1e9,Oslo\nTotal,-7,a\n,,\n")
    command = ["predict", str(reported / "out"), str(new), "--missing", "-7", "--out", str(out)]
    assert main(command) == 0 and "such as '3 kg' (line 3)" in capsys.readouterr().err
    found = pd.read_csv(out, index_col="line", keep_default_na=False)
    assert list(found.index) == [2, 3, 4, 5, 6]
    # In float32, a matrix product may round equal rows differently at different places.
    assert found.prediction[3] == pytest.approx(found.prediction[6], rel=2**-22)
    assert (
        found.prediction[2] == pytest.approx(90_000, abs=NOISE) and not found.notes[[2, 4, 6]].any()
    )
    assert (
        "unreadable" in found.notes[3] and "clipped" in found.notes[5] and "town" in found.notes[5]
    )
    with pytest.warns(UserWarning, match=r"'area', 1 cell.* unreadable.*'3 kg' \(row 0\)"):
        cp.load_predictor(reported / "out").predict(pd.DataFrame({"area": ["3 kg"], "town": "a"}))
    before = new.read_text()
    assert main(command) == 0 and main([*command[:-1], str(new)]) == 1 and new.read_text() == before


@pytest.mark.parametrize("labels", [(0, 1), (0.5, 2.0), (False, True), ("=1+1", "-x")])
def test_labels_keep_their_type_and_stay_text_in_a_spreadsheet(tmp_path, labels):
    x = np.random.default_rng(0).normal(size=200)
    rows = pd.DataFrame({"x": x + np.sign(x), "y": np.where(x > 0, *labels)})
    rows.to_csv(path := tmp_path / "t.csv", index=False)
    _, predictor = study(load_user_table(path, "y", "classification", Spelling(), 0), 0)
    found = predictor.predict(rows).prediction
    assert (found == rows.y).all() and found.dtype == rows.y.dtype
    predictor.save(tmp_path)
    assert main(["predict", str(tmp_path), str(path), "--out", str(tmp_path / "p.csv")]) == 0
    written = pd.read_csv(tmp_path / "p.csv").prediction
    assert (written == ("'" + rows.y if isinstance(labels[0], str) else rows.y)).all()
