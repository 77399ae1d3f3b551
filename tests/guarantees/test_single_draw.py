import math
from dataclasses import replace
from itertools import islice

import pytest
import torch
from certified import blobs, classifier, fitted, held_out, kl_inverse, single_draw, text
from torch import nn
from torch.distributions import MultivariateNormal, Normal
from torch.utils.data import DataLoader, TensorDataset
from zoo import DEVICES

import coldpac_utils as cp
from coldpac_utils.guarantees.density import Density

X, Y = blobs()


def weights_of(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()]).cpu().double()


def dense_log_ratio(posterior, weights):
    """From the whole covariance matrix, built with Kronecker products."""
    roots, priors = [], []
    for block in posterior.blocks:
        left, right = (
            torch.eye(size).double() if basis is None else basis.cpu().double().contiguous()
            for basis, size in zip((block.left, block.right), block.shape, strict=True)
        )
        power = posterior.lam if posterior.tempering == "posterior" else 1
        precision = posterior.lam * block.curvature + power / block.prior_var
        roots.append(torch.kron(left, right) / precision.expand(block.shape).flatten().sqrt())
        priors.append(block.prior_var.expand(block.shape).flatten())
    root = torch.block_diag(*roots)
    rho = MultivariateNormal(posterior.mean.cpu().double(), root @ root.T)
    pi = Normal(posterior.prior_mean.cpu().double(), torch.cat(priors).sqrt())
    return float(rho.log_prob(weights) - pi.log_prob(weights).sum())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tempering", ["likelihood", "posterior"])
@pytest.mark.parametrize("structure", ["isotropic", "diagonal", "kfac", "block"])
def test_the_bound_follows_from_the_returned_model(structure, tempering, device):
    posterior = cp.fit(classifier().to(device), (X, Y), structure=structure, prior_var=2.0)
    found = single_draw(posterior.at(0.3), tempering=tempering, delta=0.035, choices=3)
    log_ratio = dense_log_ratio(found.posterior, weights_of(found.model))
    error = int((found.model(X.to(device)).argmax(1).cpu() != Y).sum()) / 600
    assert (found.log_ratio, found.empirical) == (pytest.approx(log_ratio, abs=1e-9), error)
    nats = log_ratio + math.log(2 * math.sqrt(600) * 3 * 5 / 0.035)
    assert found.bound == pytest.approx(kl_inverse(error, nats / 600), rel=1e-6)
    assert sum(cost for _, cost in found.ledger) == pytest.approx(found.bound)


def test_the_density_is_that_of_the_draws():
    # Under ρ, the log ratio has the mean KL, and π/ρ has the mean 1.
    posterior = fitted().at(0.005, prior_var=1.0)
    density = Density(posterior := replace(posterior, mean=posterior.mean / 10))
    draws = list(islice(density.draws(0), 3000))
    ratios = torch.tensor([ratio for _, ratio in draws])
    for values, mean in ((ratios, posterior.kl()), ((-ratios).exp(), 1.0)):
        assert abs(values.mean() - mean) < 4 * values.std() / math.sqrt(3000) < 0.3
    assert draws[0][1] == pytest.approx(dense_log_ratio(posterior, draws[0][0]), abs=1e-9)


def test_the_search_keeps_the_tightest_draw_and_pays_for_all():
    lams, variances = [0.1, 1.0, 10.0], [0.5, 4.0]
    found = single_draw(posterior := fitted(), lams=lams, prior_vars=variances, draws=4)
    assert (found.draws, found.choices) == (24, 2)
    bounds = []
    for candidate in (posterior.at(lam, prior_var=v) for lam in lams for v in variances):
        for w, _ in islice(Density(candidate).draws(0), 4):
            error = ((X.double() @ w[:9].view(3, 3).T + w[9:]).argmax(1) != Y).double().mean()
            nats = dense_log_ratio(candidate, w) + math.log(2 * math.sqrt(600) * 2 * 24 / 0.05)
            bounds.append(kl_inverse(float(error), nats / 600))
    assert found.bound == pytest.approx(min(bounds), rel=1e-6) and min(bounds) < max(bounds)


def test_earlier_looks_are_remembered_and_never_drawn_again(tmp_path):
    first = single_draw(prior_vars=[0.5, 4.0])
    first.posterior.save(tmp_path / "posterior")
    second = single_draw(cp.load(tmp_path / "posterior", classifier()).at(first.posterior.lam))
    assert (first.draws, second.draws, second.choices) == (10, 15, 2)
    assert single_draw(second.posterior).draws == 20
    earlier = replace(first.posterior, provenance=fitted().provenance)
    assert next(Density(earlier).draws(0))[1] != next(Density(first.posterior).draws(0))[1]


def test_a_seed_fixes_the_draw_but_a_changed_posterior_gets_new_noise():
    assert single_draw().record == single_draw().record != single_draw(seed=1).record
    posterior = fitted("isotropic")
    moved = replace(posterior, mean=posterior.mean + 1e-3)
    first, second = (next(Density(p).draws(0))[0] - p.mean for p in (posterior, moved))
    assert (first - second).norm() > first.norm() / 2


def test_noise_that_rounding_would_swallow_is_refused():
    for options in ({"lams": [1e14]}, {"prior_vars": [1e-20]}, {"lams": 1e-80, "prior_vars": 1e80}):
        with pytest.raises(ValueError, match="swallow"):
            single_draw(**options)
    assert single_draw(lams=[1, 1e14]).posterior.lam == 1
    in_float64 = cp.fit(classifier().double(), (X, Y), prior_var=1.0)
    assert not single_draw(in_float64, lams=[1e14]).vacuous


def test_rounding_never_lowers_the_bound():
    posterior, lowered = fitted("diagonal").at(1e8), 0
    for seed in range(20):
        found = single_draw(posterior, draws=1, seed=seed)
        _, exact = next(Density(posterior).draws(seed))
        nats = max(exact, found.log_ratio) + math.log(2 * math.sqrt(600) / 0.05)
        assert found.bound == pytest.approx(kl_inverse(found.empirical, nats / 600), rel=1e-10)
        lowered += found.log_ratio < exact - 1e-4
    assert lowered


def test_only_the_random_weights_are_drawn_and_the_whole_model_is_returned():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3))
    posterior = cp.fit_for_bound(model, (X, Y), subset="last_layer", epochs=1)
    found = single_draw(posterior, data_free=True, draws=None)
    assert torch.equal(found.model[0].weight, model[0].weight) and found.draws == 100
    x, y = blobs(5000, seed=2)
    assert (found.model(x).argmax(1) != y).float().mean() < found.bound < 0.4
    assert "the error rate of this model is at most" in text(found)
    with pytest.raises(ValueError, match=r"does not pay for 0\.weight"):
        single_draw(posterior)


def test_the_drawn_model_cannot_pass_its_own_sample_off_as_held_out():
    with pytest.raises(ValueError, match="shaped this model"):
        held_out(single_draw().model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mc_delta": 0.01}, "mc_delta does not apply"),
        ({"abstain_below": 0.9}, "held-out rows"),
        ({"output": abs}, "output does not apply"),
        ({"method": "holdout"}, "one fixed nn.Module"),
        ({"loss": "average_error"}, "no average"),
        ({"prior_data": (X, Y)}, "prior_data"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        single_draw(**options)


def test_a_dense_posterior_from_laplace_torch_has_its_density():
    from laplace import Laplace

    la = Laplace(classifier().double(), "classification", "all", "full", prior_precision=0.5)
    la.fit(DataLoader(TensorDataset(X.double(), Y), 600))
    found = single_draw(cp.from_laplace(la))
    rho = MultivariateNormal(la.mean, precision_matrix=la.posterior_precision)
    weights = weights_of(found.model)
    expected = rho.log_prob(weights) - Normal(0 * weights, 2**0.5).log_prob(weights).sum()
    assert found.log_ratio == pytest.approx(float(expected), abs=1e-6)
