import copy

import mpmath
import pytest
import torch
from torch import nn
from torch.distributions import MultivariateNormal, kl_divergence
from torch.testing import assert_close
from zoo import DEVICES, case, covariance, trainable

import coldpac_utils as cp

every_structure = pytest.mark.parametrize("structure", ["isotropic", "diagonal", "kfac", "block"])


@every_structure
@pytest.mark.parametrize("lam", [1e-3, 1.0, 1e3])
def test_kl_matches_dense_gaussians(structure, lam):
    model, x, y = case("fixup")
    start = copy.deepcopy(model)
    start.head.reset_parameters()
    variances = {name: 0.1 * (i + 1) for i, (name, _) in enumerate(model.named_parameters())}
    posterior = cp.fit(model, (x, y), structure=structure, prior_var=variances, prior_mean=start)
    mean, centre = (nn.utils.parameters_to_vector(m.parameters()) for m in (model, start))
    spread = torch.cat(
        [torch.full_like(p, variances[n]).flatten() for n, p in model.named_parameters()]
    )
    expected = kl_divergence(
        MultivariateNormal(mean, covariance(posterior.at(lam))),
        MultivariateNormal(centre, spread.diag()),
    )
    assert posterior.at(lam).kl() == pytest.approx(expected.item(), rel=1e-9)


@pytest.mark.parametrize("lam", [1e-7, 1e-3, 2e-3, 1.0, 1e8])
def test_kl_keeps_its_digits_at_extreme_temperatures(lam):
    model, x, y = case("mlp")
    posterior = cp.fit(model, (x, y), structure="isotropic", prior_mean="map", prior_var=0.1)
    with mpmath.workdps(50):
        ratio = 1 / (1 + mpmath.mpf(lam) * posterior.curvature_trace() / posterior.size * 0.1)
        expected = float(posterior.size * (ratio - 1 - mpmath.log(ratio)) / 2)
    assert posterior.at(lam).kl() == pytest.approx(expected, rel=1e-9, abs=0)


@every_structure
@pytest.mark.parametrize("device", DEVICES)
def test_samples_have_the_posteriors_mean_and_covariance(structure, device):
    model, x, y = case("mlp", device=device)
    posterior = cp.fit(model, (x, y), structure=structure, prior_var=1.0).at(20)
    root = torch.linalg.cholesky(covariance(posterior))
    white = torch.linalg.solve(root, (posterior.sample(4000) - posterior.mean).cpu().T)
    assert white.mean(1).abs().max() < 0.07
    assert (white.cov() - torch.eye(posterior.size)).abs().max() < 0.08


def test_every_temperature_gets_the_same_noise():
    model, x, y = case("mlp")
    posterior = cp.fit(model, (x, y), structure="diagonal")
    warm, cold = (
        (p.sample(3, seed=5) - p.mean) / covariance(p).diag().sqrt()
        for p in (posterior.at(0.1), posterior.at(1e3))
    )
    assert_close(warm, cold)
    assert not torch.equal(posterior.sample(3, seed=5), posterior.sample(3, seed=6))


def test_frozen_parameters_stay_out():
    model, x, y = case("half_frozen")
    posterior = cp.fit(model, (x, y))
    assert posterior.parameter_names == ("0.bias", "2.weight", "4.weight", "4.bias")
    assert_close(posterior.mean, nn.utils.parameters_to_vector(trainable(model)).detach())


def test_evidence_is_exact_for_a_linear_gaussian_model():
    _, x, _ = case("mlp", n=20)
    y = x.sum(1) + torch.randn(20)
    model = nn.Linear(4, 1, bias=False).double()
    model.weight.data[0] = torch.linalg.solve(x.T @ x + 0.5 / 2 * torch.eye(4), x.T @ y)
    posterior = cp.fit(model, (x, y), "regression", noise_var=0.5, prior_var=2.0)
    marginal = MultivariateNormal(0 * y, 2 * x @ x.T + 0.5 * torch.eye(20))
    assert posterior.log_evidence() == pytest.approx(marginal.log_prob(y).item())


@every_structure
def test_the_evidence_optimal_prior_beats_its_neighbours(structure):
    model, x, y = case("cnn")
    best = cp.fit(model, (x, y), structure=structure, prior_var="evidence")
    for factor in (0.99, 1.01):
        assert best.at(1, prior_var=factor * best.prior_var).log_evidence() < best.log_evidence()


def test_the_prior_has_no_kl_and_the_priors_moments():
    model, x, y = case("mlp")
    prior = cp.fit(model, (x, y), prior_var=4.0).at(100).prior()
    draws = prior.sample(500)
    assert prior.kl() == 0
    assert (draws.mean().item(), draws.var().item()) == pytest.approx((0, 4), abs=0.12)
