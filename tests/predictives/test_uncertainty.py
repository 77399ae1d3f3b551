import pytest
import torch
from torch.distributions import Categorical
from torch.testing import assert_close
from zoo import case, covariance, jacobian, outputs_at

import coldpac_utils as cp


def columns(table):
    return [torch.tensor(table[name].tolist(), dtype=torch.float64) for name in table]


def draws_of(model, posterior, x):
    return torch.stack([outputs_at(model, weights, x) for weights in posterior.sample(7, seed=2)])


def test_a_classifiers_epistemic_uncertainty_is_the_mutual_information():
    model, x, y = case("mlp")
    posterior = cp.fit(model, (x, y), prior_var=1.0)
    p = draws_of(model, posterior, x).softmax(2)
    total, aleatoric = Categorical(p.mean(0)).entropy(), Categorical(p).entropy().mean(0)
    table = posterior.uncertainty(x, draws=7, seed=2)
    assert list(table) == ["total", "aleatoric", "epistemic"]
    assert_close(columns(table), [total, aleatoric, total - aleatoric])


@pytest.mark.parametrize("predictive", ["sampled", "linearised"])
def test_a_regressions_epistemic_uncertainty_is_the_variance_of_its_outputs(predictive):
    model, x, _ = case("mlp")
    posterior = cp.fit(model, (x, x[:, :3]), "regression", prior_var=1.0, noise_var=0.2)
    epistemic = draws_of(model, posterior, x).var(0, correction=0).sum(1)
    if predictive == "linearised":
        J = jacobian(model, x)[1]
        epistemic = (J @ covariance(posterior) * J).sum((1, 2))
    table = posterior.uncertainty(x, draws=7, seed=2, predictive=predictive)
    assert_close(columns(table), [epistemic + 0.6, torch.full_like(epistemic, 0.6), epistemic])


@pytest.mark.parametrize("predictive", ["sampled", "linearised"])
def test_cooling_the_whole_posterior_leaves_no_epistemic_uncertainty(predictive):
    model, x, y = case("mlp", dtype=torch.float32)
    cold = cp.fit(model, (x, y), prior_var=1.0).at(1e10, tempering="posterior")
    assert cold.uncertainty(x, draws=5, predictive=predictive).epistemic.between(0, 1e-6).all()
