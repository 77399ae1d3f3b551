import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from torch.nn.utils import parameters_to_vector

import coldpac_utils as cp
from coldpac_utils.data import load_table, split_rows
from coldpac_utils.experiments.regression import shipped_units, stored_results, units
from coldpac_utils.experiments.regression.compute import train
from coldpac_utils.experiments.regression.curves import approximate_curves, at_prior, curves
from coldpac_utils.experiments.regression.protocol import (
    FIGURE_7_PRIOR_VAR,
    LAMS,
    RECIPES,
    SPLIT_SEED,
    SPLITS,
)
from coldpac_utils.experiments.regression.summary import network_medians, summarise_curves, verdicts
from coldpac_utils.runs import run

UNITS = {unit.stage: unit for unit in units("quick", ["abalone"], [0])}


@pytest.fixture(scope="module")
def results():
    return run(UNITS.values(), device="cpu", live=True)


@pytest.fixture(scope="module")
def stored():
    return stored_results()


@pytest.fixture(scope="module", params=RECIPES)
def case(request, results):
    """A recipe's network, with its rows of the tables at one prior variance."""
    own = results.where(stage=request.param)
    trained = train(load_table("abalone"), UNITS[request.param].config, seed=0, device="cpu")
    return trained, own["networks"], at_prior(curves(own), FIGURE_7_PRIOR_VAR)


def posterior_of(trained):
    return cp.fit(
        trained.model,
        trained.splits["validation"],
        likelihood="regression",
        noise_var=trained.noise_var,
        structure="isotropic",
        prior_var=FIGURE_7_PRIOR_VAR,
        prior_mean="map",
    )


def squared_gradients(model, x):
    gradients = (torch.autograd.grad(model(row).sum(), [*model.parameters()]) for row in x)
    return sum(parameters_to_vector(parts).double().square().sum().item() for parts in gradients)


def test_constants_match_autograd(case):
    trained, networks, _ = case
    network, (x, y) = networks.iloc[0], trained.splits["validation"]
    assert (network["d"], network["validation_rows"], network["rest_rows"]) == (11101, 84, 507)
    assert network["h"] == pytest.approx(squared_gradients(trained.model, x), rel=1e-4)
    assert network["rss"] == pytest.approx((trained.model(x) - y).square().sum().item(), rel=1e-4)
    pool = squared_gradients(trained.model, trained.splits["true"][0])
    assert network["grad_var"] == pytest.approx(pool / (2000 * 11101), rel=1e-4)


def test_baselines_match_scipy(case):
    trained, networks, _ = case
    x, y = trained.splits["test"]
    outputs, mean = trained.model(x).detach(), trained.splits["train"][1].mean()
    expected = -stats.norm.logpdf(y, outputs, trained.noise_var**0.5).mean()
    assert networks["map_test_nll"].item() == pytest.approx(expected, rel=1e-4)
    spread = (y - mean).square().mean().item()
    assert networks["mean_test_mse"].item() == pytest.approx(spread, rel=1e-4)


def test_interpolated_losses_match_a_direct_sweep(case):
    trained, _, table = case
    posterior = posterior_of(trained)
    test = cp.sweep(posterior, trained.splits["test"], LAMS, 20, seed=trained.seeds.test)
    risk = cp.sweep(posterior, trained.splits["validation"], LAMS, 20, seed=trained.seeds.risk)
    for column, direct, name in [
        ("test_nll", test, "nll"),
        ("test_gibbs_nll", test, "gibbs_nll"),
        ("risk_sampled", risk, "gibbs_nll"),
    ]:
        errors = (table[column].to_numpy() - direct[name]) / direct[f"{name}_se"]
        assert errors.abs().max() < 0.2
    kl_term = (test["kl"] + np.log(20)) / (test["lam"] * 84)
    assert table["kl_term"].to_numpy() == pytest.approx(kl_term.to_numpy(), rel=1e-4)


def test_cold_curves_reach_the_trained_network(case):
    _, networks, table = case
    coldest = table.iloc[-1]
    assert coldest["test_nll"] == pytest.approx(networks["map_test_nll"].item(), abs=1e-3)
    assert coldest["b_mixed"] == pytest.approx(coldest["b_alquier"], abs=1e-3)
    gap = coldest["b_alquier_exact"] - coldest["b_alquier"]
    assert gap == pytest.approx(coldest["exact_ceiling"] - coldest["sampled_ceiling"], rel=1e-3)


def test_approximate_curves_follow_the_formula_up_to_its_pole(case):
    _, networks, _ = case
    c, table = networks.iloc[0], approximate_curves(networks, 0.05)
    spare = c["noise_var"] - table["lam"] * 84 * c["grad_var"] * 0.05
    moment = c["grad_var"] * (0.05 * c["d"] + c["oracle_dist2"]) / (2 * spare) + 0.5
    assert table["moment_closed"].to_numpy() == pytest.approx(moment.to_numpy())
    assert 0 < spare.min() < 0.05 * c["noise_var"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_prior_never_sees_the_bounds_rows_or_the_test_rows(recipe):
    table = load_table("abalone")
    rows = split_rows(len(table.y), SPLITS["abalone"], seed=SPLIT_SEED)
    unseen = np.concatenate([rows["validation"], rows["test"], rows["true"]])
    x, y = table.x.copy(), table.y.copy()
    x[unseen], y[unseen] = 1e3, 1e3
    clean, spoilt = (
        train(data, UNITS[recipe].config, seed=0, device="cpu")
        for data in (table, replace(table, x=x, y=y))
    )
    assert clean.noise_var == spoilt.noise_var
    assert all(map(torch.equal, clean.model.parameters(), spoilt.model.parameters()))


def test_the_stored_run_is_the_papers_protocol(stored):
    table = curves(stored)
    counts = table[["recipe", "dataset", "seed", "prior_var"]].nunique()
    assert counts.tolist() == [2, 3, 10, 20]
    assert len(table) == counts.prod() * len(LAMS) and 1.0 in LAMS
    assert np.isfinite(table.select_dtypes("number")).all(axis=None)
    assert shipped_units() == units("paper")


def test_the_code_still_gives_the_stored_run(stored):
    # Plain SGD for ten epochs gives the same network on any machine, up to rounding.
    live = run(shipped_units()[:1], device="cpu", live=True)
    kept = stored.where(dataset="abalone", seed=0, stage="original")
    for name in ("networks", "losses", "moments"):
        pd.testing.assert_frame_equal(live[name], kept[name], rtol=2e-2, atol=1e-5)


def test_missing_stored_results_name_the_cure(monkeypatch, tmp_path):
    monkeypatch.setattr("coldpac_utils.runs.executors.shipped_folder", lambda: tmp_path)
    with pytest.raises(FileNotFoundError, match="ship regression"):
        stored_results()


def test_reading_the_stored_run_does_not_load_torch():
    script = (
        "import sys, coldpac_utils.experiments.regression.summary\n"
        "from coldpac_utils.experiments.regression import stored_results\n"
        "stored_results()\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_prior_variance_off_the_grid_lists_the_choices(results):
    with pytest.raises(ValueError, match=r"choose from 0\.005273, 0\.04737"):
        at_prior(curves(results), 0.005)


def made_up_curve(seed, test_nll, b_alquier):
    labels = {"recipe": "original", "dataset": "abalone", "seed": seed, "prior_var": 0.1}
    return pd.DataFrame(
        labels
        | {
            "lam": [0.1, 1.0, 10.0, 100.0],
            "test_nll": test_nll,
            "test_nll_se": 0.1,
            "test_gibbs_nll": [4.0, 3.0, 2.0, 1.9],
            "b_alquier": b_alquier,
            "b_alquier_exact": [5.0, 6.0, 7.0, 8.0],
        }
    )


def test_summaries_of_curves_worked_by_hand():
    dip = made_up_curve(7, [3.0, 2.0, 1.0, 1.5], [9.0, 8.0, 7.0, 6.0])
    plateau = made_up_curve(2, [3.0, 2.0, 1.0, 1.1], [9.0, 2.5, 7.0, 7.0])
    summary = summarise_curves(pd.concat([dip, plateau])).set_index("seed")
    assert summary.index.tolist() == [7, 2]
    assert summary["best_lam_test"].tolist() == [10, 10]
    assert summary["best_lam_alquier"].tolist() == [100, 1]
    assert summary["best_lam_exact"].tolist() == [0.1, 0.1]
    assert summary["coldest_best_test"].tolist() == [False, True]
    assert summary["below_gibbs"].tolist() == [False, True]
    assert summary["alquier_excess"].tolist() == [0.5, 1.0]
    expected = [stats.spearmanr(c["b_alquier"], c["test_nll"]).statistic for c in (dip, plateau)]
    assert summary["rank_correlation"].tolist() == pytest.approx(expected)

    verdict = verdicts(summary.reset_index()).loc["original", "abalone"]
    assert verdict[["coldest_best_alquier", "bayes_excess"]].tolist() == [0.5, 1.0]


def test_network_medians_count_the_networks_that_beat_the_mean():
    networks = pd.DataFrame({"seed": range(4), "map_test_mse": [1.0, 3.0, 5.0, 99.0]})
    medians = network_medians(networks.assign(recipe="r", dataset="d", mean_test_mse=2.0))
    assert medians.loc[("r", "d"), ["map_test_mse", "beats_mean"]].tolist() == [4.0, 0.25]
