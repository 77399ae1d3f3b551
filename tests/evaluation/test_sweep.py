import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.distributions import MultivariateNormal, Normal
from zoo import DEVICES, case, covariance, jacobian, outputs_at

import coldpac_utils as cp


def teacher_case(n=300, dtype=torch.float64):
    """A confident model, with labels that it mostly gets right."""
    model, x, _ = case("mlp", n=n, dtype=dtype)
    model[2].weight.data *= 12
    y = torch.multinomial(model(x).softmax(1), 1)[:, 0]
    return cp.fit(model, (x, y), structure="diagonal", prior_var=0.3), (x, y)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("draws", [1, 7, 37])
def test_classification_metrics_match_brute_force(draws, device):
    model, x, y = case("cnn", n=40, device=device)
    posterior = cp.fit(model, (x, y), prior_var=0.5)
    row = cp.sweep(posterior, (x, y), [0.1, 4], draws=draws, seed=1).iloc[1]
    weights = posterior.at(4).sample(draws, seed=1)
    p, y = torch.stack([outputs_at(model, w, x).softmax(1) for w in weights]).cpu(), y.cpu()
    true = p[:, range(40), y]
    expected = {
        "lam": 4,
        "draws": draws,
        "kl": posterior.at(4).kl(),
        "nll": -true.mean(0).log().mean().item(),
        "gibbs_nll": -true.log().mean().item(),
        "error": (p.mean(0).argmax(1) != y).double().mean().item(),
        "gibbs_error": (p.argmax(2) != y).double().mean().item(),
        "ece": cp.metrics.ece(p.mean(0), y),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_regression_metrics_match_brute_force():
    model, x, _ = case("mlp")
    y = torch.randn(9, 3).double()
    posterior = cp.fit(model, (x, y), "regression", prior_var=0.5, noise_var=0.25)
    row = cp.sweep(posterior, (x, y), [1], draws=21).iloc[0]
    f = torch.stack([outputs_at(model, w, x) for w in posterior.sample(21)])
    log_density = Normal(f, 0.5).log_prob(y).sum(2)
    expected = {
        "nll": -log_density.exp().mean(0).log().mean().item(),
        "gibbs_nll": -log_density.mean().item(),
        "rmse": (f.mean(0) - y).square().mean().sqrt().item(),
        "gibbs_rmse": (f - y).square().mean().sqrt().item(),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)


def test_linearised_regression_has_a_closed_form():
    model, x, _ = case("mlp")
    y = torch.randn(9, 3).double()
    posterior = cp.fit(model, (x, y), "regression", prior_var=0.5, noise_var=0.25)
    row = cp.sweep(posterior, (x, y), [2], predictive="linearised").iloc[0]
    f, J = jacobian(model, x)
    spread = J @ covariance(posterior.at(2)) @ J.mT
    nll = -MultivariateNormal(f, spread + 0.25 * torch.eye(3)).log_prob(y).mean()
    gibbs = -Normal(f, 0.5).log_prob(y).sum(1) + 2 * spread.diagonal(dim1=1, dim2=2).sum(1)
    assert (row.nll, row.gibbs_nll) == pytest.approx((nll.item(), gibbs.mean().item()))
    assert (row.draws, row.nll_se) == (0, 0)


@pytest.mark.parametrize("predictive", ["sampled", "linearised"])
def test_a_row_depends_on_neither_the_batch_size_nor_the_other_lams(predictive):
    posterior, data = teacher_case(50)
    one = cp.sweep(posterior, data, [0.1, 5], 20, predictive, batch_size=7)
    other = cp.sweep(posterior, data, [5], 20, predictive, batch_size=50)
    pd.testing.assert_series_equal(one.iloc[1], other.iloc[0], check_names=False, rtol=1e-8)


@pytest.mark.parametrize("predictive", ["sampled", "linearised"])
@pytest.mark.parametrize("device", DEVICES)
def test_extreme_temperatures_reach_the_prior_and_the_map(predictive, device):
    model, x, y = case("mlp", n=60, dtype=torch.float32, device=device)
    posterior = cp.fit(model, (x, y), structure="isotropic", prior_var=1e4, prior_mean="map")
    table = cp.sweep(posterior, (x, y), [1e-7, 1e8], 16, predictive)
    assert np.isfinite(table.to_numpy()).all()
    assert table.gibbs_nll[0] > 50
    assert table.nll[1] == pytest.approx(nn.functional.cross_entropy(model(x), y).item(), abs=1e-4)


@pytest.mark.parametrize("predictive", ["sampled", "linearised"])
@pytest.mark.parametrize("structure", ["isotropic", "diagonal", "kfac", "block"])
def test_zero_curvature_leaves_the_prior(predictive, structure, monkeypatch):
    monkeypatch.setattr(
        "coldpac_utils.posteriors.problem.check_draws_reach_the_output", lambda *_: None
    )
    model, data = nn.Linear(4, 2, bias=False), (torch.zeros(6, 4), torch.arange(6) % 2)
    posterior = cp.fit(model, data, structure=structure, prior_mean="map")
    table = cp.sweep(posterior, data, [1e-7, 1e8], 4, predictive)
    assert list(table.kl) == [0, 0]
    assert list(table.nll) == pytest.approx([np.log(2)] * 2)


def test_standard_errors_and_bias_match_the_spread_over_seeds():
    posterior, data = teacher_case()
    runs = pd.concat(cp.sweep(posterior, data, [0.05], 32, seed=seed) for seed in range(60))
    for metric in ("nll", "gibbs_nll", "error", "gibbs_error", "ece"):
        reported = np.sqrt((runs[f"{metric}_se"] ** 2).mean())
        assert 0.7 < reported / runs[metric].std() < 1.5, metric
    limit = cp.sweep(posterior, data, [0.05], 6000, seed=99).nll[0]
    assert runs.nll_bias.mean() == pytest.approx(runs.nll.mean() - limit, abs=0.006)


def test_automatic_draws_meet_the_tolerance_and_save_work_when_cold():
    posterior, data = teacher_case()
    lams = [0.01, 1, 1e4]
    reference = cp.sweep(posterior, data, lams, 4000, seed=99)
    runs = [
        cp.sweep(posterior, data, lams, "auto", seed=s, tolerance=0.1, max_draws=999)
        for s in range(10)
    ]
    within = [(run.nll / reference.nll - 1).abs() <= 0.1 for run in runs]
    assert np.mean(within) >= 0.9
    assert all(run.converged.all() and run.draws[2] == 4 for run in runs)
    assert np.median([run.draws[0] for run in runs]) >= 32


def test_automatic_draws_count_the_bias_when_the_noise_is_small():
    """Every example has its own weight, so noise averages out over examples and bias does not."""
    model, x = nn.Embedding(4000, 1), torch.arange(4000)
    nn.init.zeros_(model.weight)
    data = (x, torch.zeros(4000))
    posterior = cp.fit(model, (x[:2], x[:2]), "regression", "isotropic", prior_var=4.0)
    truth = np.log(2 * np.pi * 5) / 2
    short = cp.sweep(posterior, data, [1e-7], 4).iloc[0]
    assert short.nll - truth > 0.1 > 4 * short.nll_se
    data = (x, torch.randn(4000, generator=torch.Generator().manual_seed(0)))
    truth += data[1].square().mean().item() / 10
    automatic = cp.sweep(posterior, data, [1e-7], "auto", tolerance=0.05).iloc[0]
    assert abs(automatic.nll - truth) < 0.05


def test_a_tolerance_that_is_not_met_is_reported():
    posterior, data = teacher_case()
    row = cp.sweep(posterior, data, [0.01], "auto", tolerance=1e-4, max_draws=24).iloc[0]
    assert (row.draws, row.converged) == (24, False)


def test_overflow_is_an_error_and_not_a_number():
    model, x, y = case("inplace", dtype=torch.float32)
    posterior = cp.fit(model, (x, y), structure="isotropic", prior_var=1e60)
    with pytest.raises(OverflowError, match="smaller prior_var"):
        cp.sweep(posterior, (x, y), [1e-60], 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lams": [1, 0]}, "lams"),
        ({"lams": []}, "lams is empty"),
        ({"draws": 0}, "draws"),
        ({"draws": "many"}, "draws.*auto"),
        ({"predictive": "glm"}, "predictive.*'linearised'"),
        ({"seed": -1}, "seed"),
        ({"posterior": nn.Linear(1, 1)}, "posterior must come from fit"),
    ],
)
def test_bad_input_is_named(arguments, message):
    posterior, data = teacher_case(9)
    with pytest.raises((ValueError, TypeError), match=message):
        cp.sweep(**{"posterior": posterior, "data": data, "lams": [1]} | arguments)


def test_the_plot_draws_the_tables_columns():
    posterior, data = teacher_case(30)
    table = cp.sweep(posterior, data, [10, 0.1, 1], 4)
    drawn = {ax.get_ylabel(): list(ax.lines[0].get_ydata()) for ax in cp.plot(table).axes}
    ordered = table.sort_values("lam")
    assert (drawn["NLL"], drawn["ECE"]) == (list(ordered.nll), list(ordered.ece))
    with pytest.raises(ValueError, match="what sweep returns"):
        cp.plot(table[["lam"]])
