"""Tempering the likelihood, and tempering the whole posterior."""

import pytest
import torch
from torch.distributions import MultivariateNormal, kl_divergence
from torch.testing import assert_close
from zoo import case, curvature, gauss_newton, jacobian, mlp

import coldpac_utils as cp


def dense_precision(model, x, lam, tempering, noise_var=None):
    diagonal = gauss_newton(model, x, noise_var).diag()
    return (lam * diagonal + (lam if tempering == "posterior" else 1) / 0.3).diag()


@pytest.mark.parametrize("tempering", ["likelihood", "posterior"])
@pytest.mark.parametrize("lam", [1e-9, 0.2, 1.0, 1.00001, 1e6])
def test_the_kl_is_to_the_untempered_prior(lam, tempering):
    model, x, y = case("mlp")
    posterior = cp.fit(model, (x, y), structure="diagonal", prior_var=0.3)
    precision = dense_precision(model, x, lam, tempering)
    expected = kl_divergence(
        MultivariateNormal(posterior.mean, precision_matrix=precision),
        MultivariateNormal(0 * posterior.mean, 0.3 * torch.eye(posterior.size).double()),
    )
    assert posterior.at(lam, tempering=tempering).kl() == pytest.approx(float(expected), rel=1e-9)


@pytest.mark.parametrize("structure", ["isotropic", "diagonal", "kfac", "block"])
def test_tempering_the_posterior_divides_the_covariance(structure):
    model, x, y = case("cnn")
    bayes = cp.fit(model, (x, y), structure=structure, prior_var=0.3)
    cold = bayes.at(25, tempering="posterior")
    assert_close(5 * (cold.sample(3) - cold.mean), bayes.sample(3) - bayes.mean)
    assert_close(cold.sample(3), bayes.at(25, prior_var=0.3 / 25).sample(3))
    assert_close(curvature(cold), curvature(bayes))


def test_a_sweep_of_the_whole_posterior_matches_the_closed_form():
    model, x, _ = case("mlp")
    y = x[:, :3]
    posterior = cp.fit(model, (x, y), "regression", "diagonal", prior_var=0.3, noise_var=0.5)
    table = cp.sweep(posterior, (x, y), [0.1, 7], predictive="linearised", tempering="posterior")
    outputs, J = jacobian(model, x)
    for row in table.itertuples():
        spread = J @ dense_precision(model, x, row.lam, "posterior", 0.5).inverse() @ J.mT
        predictive = MultivariateNormal(outputs, spread + 0.5 * torch.eye(3))
        assert row.nll == pytest.approx(-float(predictive.log_prob(y).mean()))
        assert row.kl == posterior.at(row.lam, tempering="posterior").kl()


def test_only_the_whole_posterior_cools_to_the_map():
    model, x, y = case("mlp", n=3)  # So few rows leave most directions without curvature.
    posterior, unseen = cp.fit(model, (x, y), prior_var=1.0), (torch.randn(30, 4), y.repeat(10))
    plateau, cold = (
        cp.sweep(posterior, unseen, [1e10], 10, tempering=kind)
        for kind in ("likelihood", "posterior")
    )
    assert cold.gibbs_nll[0] == pytest.approx(cold.attrs["map"]["nll"], abs=1e-4)
    assert plateau.gibbs_nll[0] > cold.gibbs_nll[0] + 0.01


def test_the_tempering_is_kept_shown_and_saved(tmp_path):
    model, x, y = case("mlp")
    posterior = cp.fit(model, (x, y))
    cold = posterior.at(3, tempering="posterior").at(5, prior_var=2.0)
    cold.save(tmp_path / "p")
    loaded = cp.load(tmp_path / "p", mlp())
    assert (posterior.tempering, loaded.tempering) == ("likelihood", "posterior")
    assert loaded.kl() == cold.kl() == cp.sweep(cold, (x, y), [5], draws=2).kl[0]
    assert 'tempering="posterior"' in repr(loaded) and cold.prior().kl() == 0
    with pytest.raises(ValueError, match="tempering"):
        posterior.at(1, tempering="prior")
