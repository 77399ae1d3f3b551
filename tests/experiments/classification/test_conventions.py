"""The three conventions against dense Gaussians."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from torch import nn
from torch.distributions import MultivariateNormal, kl_divergence

import coldpac_utils as cp
from coldpac_utils.experiments import classification
from coldpac_utils.experiments.classification import conventions, summary
from coldpac_utils.experiments.classification.conventions import Convention
from coldpac_utils.experiments.classification.inputs import Splits, network
from coldpac_utils.experiments.classification.protocol import PROFILES
from coldpac_utils.experiments.classification.scope import reductions
from coldpac_utils.experiments.parameters import validate
from coldpac_utils.models.classification_training import Recipe, train_classifier
from coldpac_utils.runs import run

GPU, N = PROFILES["gpu"], 7
LAMS = (1e-6, 1.0, 2.0, 1e9)


@pytest.mark.parametrize("structure", ["kfac", "isotropic"])
@pytest.mark.parametrize("name", ["appendix", "authors", "posterior"])
def test_a_convention_is_its_dense_gaussian(name, structure):
    torch.manual_seed(0)
    x, model, lam = torch.randn(N, 3).double(), nn.Linear(3, 1, bias=False).double(), 30.0
    mean, eye = model.weight.detach()[0], torch.eye(3).double()
    curvature = x.T @ x if structure == "kfac" else x.square().sum() / 3 * eye
    curvature = curvature * (N if name == "authors" else 1)

    def minus_twice_log_evidence(log_var):
        return float(mean @ mean / np.exp(log_var) + (eye + np.exp(log_var) * curvature).logdet())

    prior_var = float(np.exp(minimize_scalar(minus_twice_log_evidence, (-5, 0), tol=1e-10).x))
    precision = lam * curvature + (lam if name == "posterior" else 1) * eye / prior_var
    exact = MultivariateNormal(mean, precision_matrix=precision)

    fitted = cp.fit(model, (x, x[:, :1]), "regression", structure, prior_var="evidence")
    convention = Convention.of(name, fitted, N)
    assert convention.describe(lam) == pytest.approx(
        {
            "kl": float(kl_divergence(exact, MultivariateNormal(0 * mean, prior_var * eye))),
            "posterior_var": float(exact.variance.mean()),
        },
        rel=1e-5,
    )
    whitened = (convention.at(lam).sample(4000) - mean) @ torch.linalg.cholesky(precision)
    torch.testing.assert_close(whitened.T.cov(), eye, atol=0.08, rtol=0)
    spectrum = conventions.spectrum(convention.base)
    assert (spectrum.share.sum(), spectrum.trace.sum()) == pytest.approx(
        (1, float(curvature.trace()))
    )


def test_the_profile_has_the_papers_network_and_bayes_on_every_grid():
    train = classification.units("gpu", ["cifar10"])[0]
    assert (
        train.config["network"] == classification.units("paper", ["cifar10"])[0].config["network"]
    )
    scales = [scale for p in PROFILES.values() for scale in (p.scale, p.residual.scale)]
    tables = [table for scale in scales for table in (scale.grids, *scale.own_grids.values())]
    grids = [own for table in tables for own in table.values()]
    assert all(1 in lams and [*lams] == sorted(lams) for own in grids for lams in own.values())
    assert validate("classification", {"profile": "gpu"})
    with pytest.raises(ValueError, match="quick, cpu, paper"):
        validate("regression", {"profile": "gpu"})


def test_no_stored_nll_optimum_lies_at_the_warm_edge_of_its_grid():
    # No grid can promise this of the ECE, which a posterior that only guesses can make small.
    curves = summary.as_the_paper_ran(summary.curves(classification.stored_results()))
    curves = curves[curves.posterior != "catoni"]
    case = ["study", "posterior", "seed"]
    best = summary.choose(curves, "nll").set_index(case).best_lam
    assert (best - curves.groupby(case).lam.min() > 0).all()


def test_the_stored_curves_are_those_of_direct_calls(monkeypatch, folders, one_thread):
    scale = replace(
        GPU.scale,
        grids={name: dict.fromkeys(own, LAMS) for name, own in GPU.scale.grids.items()},
        linearised={"lams": LAMS, "images": 50, "draws": 4},
        draws=8,
    )
    monkeypatch.setitem(PROFILES, "gpu", replace(GPU, scale=scale))
    units = [u for u in classification.units("gpu", ["digits"]) if u.stage != "certificates"]
    results = run(units, device="cpu")
    splits, model = Splits(units[0], "cpu"), network(units[0], "cpu")
    train_classifier(model, splits("train"), Recipe(**units[0].config["recipe"]), seed=0)
    fitted = cp.fit(model, splits("train"), prior_var="evidence")

    rows = results["sweeps"].query("posterior == 'kfac' and convention == 'posterior'")
    rows = rows[rows.split == "test"]
    assert rows.draws.tolist() == [4, 8, 8, 4]  # both ends are flat
    for row in rows.itertuples():
        tempered = fitted.at(row.lam, prior_var=fitted.prior_var / row.lam)
        direct = cp.sweep(tempered, splits("test"), [row.lam], row.draws).iloc[0]
        assert (row.nll, row.error) == pytest.approx((direct.nll, direct.error), rel=1e-4)

    bins = results["reliability"].query("predictor == 'kfac' and convention == 'posterior'")
    bayes = bins[bins.choice == "bayes"]
    accuracy = np.average(bayes.accuracy, weights=bayes["count"])
    assert 1 - accuracy == pytest.approx(rows.error[rows.lam == 1].item(), abs=1e-5)

    coldest = summary.curves(results).query("convention == 'posterior' and lam == 1e9")
    np.testing.assert_allclose(coldest.test_nll, coldest.map_nll, rtol=1e-3)
    assert len(summary.choose(summary.curves(results), "nll")) == 7
    assert set(results["linearised"].rows) == {50}
    assert "8 draws (not 100)" in reductions(results)
