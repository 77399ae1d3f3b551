"""The numbers in the chapters' text, against the stored files, and the checks on its sentences."""

import re
from dataclasses import replace

import pandas as pd
import pytest

from coldpac_utils.experiments import causes, classification, mean_field, regression, sampling
from coldpac_utils.experiments.causes import findings as on_causes
from coldpac_utils.experiments.classification import findings as on_images
from coldpac_utils.experiments.mean_field import findings as on_families
from coldpac_utils.experiments.regression import findings as on_tables
from coldpac_utils.experiments.sampling import findings as on_chains
from coldpac_utils.files import book_root, shipped_folder
from coldpac_utils.runs import Results


def quoted(study, findings):
    """Return the numbers, having checked that the chapter has a use for each."""
    name, numbers = study.STUDY.name, findings.quoted(study.stored_results())
    text = (book_root() / "book" / f"{name}.md").read_text("utf-8")
    assert set(numbers) <= set(re.findall(rf"glue:text\}}`{name.replace('_', '-')}-(\w+)", text))
    return numbers


def files(pattern):
    return pd.concat(map(pd.read_csv, shipped_folder().glob(pattern)))


def test_causes_quotes_its_files():
    numbers = quoted(causes, on_causes)
    means = files("causes/*/*/chains.csv").groupby(["tempering", "study", "lam"]).nll.mean()
    nll, whole = means["likelihood"], means["posterior"]
    assert numbers["whole_curated"] == pytest.approx(whole["curated", 1] - whole["curated", 10])
    assert numbers["shift_harm"] == pytest.approx(nll["mnist_augmented", 1] - nll["mnist", 1])
    assert numbers["mnist_at_3"] == pytest.approx(nll["mnist", 1] - nll["mnist", 3])


def test_sampling_quotes_its_files():
    numbers = quoted(sampling, on_chains)
    runs = files("sampling/cifar10/*/spans.csv").query("span == 'run' and to_epoch == 750")
    least = runs.groupby(["study", "lam"])[["nll", "error"]].min()
    augmented, plain = least.loc["small_augmented"], least.loc["small_plain"]
    assert numbers["gap"] == pytest.approx(augmented.nll[1] - augmented.nll[10])
    assert [numbers["warm_error"], numbers["cold_error"]] == augmented.error[[1, 10]].tolist()
    assert [numbers["plain_warm_error"], numbers["plain_cold_error"]] == plain.error.tolist()
    assert numbers["cured"] == least.nll["small_cure", 1]


def test_classification_quotes_its_files():
    numbers = quoted(classification, on_images)
    test = files("classification/cifar10/*/linearised.csv").query("split == 'test'")
    nll = test.query("study == 'cifar10'").set_index("lam").nll
    assert (numbers["linear_nll"], numbers["linear_best_nll"]) == pytest.approx((nll[1], nll.min()))


def test_regression_quotes_its_files():
    numbers = quoted(regression, on_tables)
    networks = files("regression/kc_house/converged-*/networks.csv")
    assert numbers["kc_house_mse"] == pytest.approx(networks.map_test_mse.median())


def test_mean_field_quotes_its_files():
    kfac = files("mean_field/[cm]*/*/certificates.csv").query("family == 'kfac'")
    share = kfac.mean_kl / kfac.kl
    assert quoted(mean_field, on_families)["distance"] == f"{share.min():.0%} to {share.max():.0%}"


@pytest.mark.parametrize(
    ("study", "findings", "table", "change", "sentence"),
    [
        (causes, on_causes, "chains", "nll = -nll", "λ = 1 is best"),
        (
            sampling,
            on_chains,
            "spans",
            "nll = nll + (lam == 1) * 99 / to_epoch",
            "twice the length",
        ),
        (classification, on_images, "linearised", "nll = lam", "cooling still helps"),
        (regression, on_tables, "networks", "map_test_mse = 1e-9", "lose to the mean"),
        (mean_field, on_families, "quadratic", "quadratic = 2 * loss", "falls below the loss"),
    ],
)
def test_results_that_contradict_the_text_are_refused(study, findings, table, change, sentence):
    stored = study.stored_results()
    if study is regression:  # One seed is enough, and ten times quicker.
        stored = stored.where(seed=0)
    entries = [
        replace(entry, tables={**entry.tables, table: entry.tables[table].eval(change)})
        if table in entry.tables
        else entry
        for entry in stored.entries
    ]
    check = findings.headline if study is classification else findings.quoted
    with pytest.raises(AssertionError, match=sentence):
        check(Results(tuple(entries)))
