import copy
import math

import pytest
import torch
from torch import nn
from zoo import DEVICES, case

import coldpac_utils as cp
from coldpac_utils.bounds.codes import choices_for_variance
from coldpac_utils.certificates import training


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(training, "_ROUNDS", 4)
    monkeypatch.setattr(training, "_FEWEST_STEPS", 5)


def halfspace(n=1500, device="cpu"):
    x = torch.randn(n, 8, generator=torch.Generator().manual_seed(0)).to(device)
    model = nn.Linear(8, 1, bias=False).to(device)
    nn.init.zeros_(model.weight)
    return model, (x, x[:, 0] > 0)


def certified(posterior, data, **options):
    return cp.certify(posterior, data, **{"prior_data": None, "draws": 6000} | options)


@pytest.mark.parametrize("device", DEVICES)
def test_the_certificate_is_tight_and_covers_the_exact_risk(device):
    model, data = halfspace(device=device)
    state = torch.get_rng_state()
    posterior = cp.fit_for_bound(model, data, epochs=60)
    assert not model.weight.any() and torch.equal(state, torch.get_rng_state())
    assert not posterior.prior_mean.any()
    draws = posterior.sample(2000)
    risk = (draws[:, 0] / draws.norm(dim=1)).acos().mean().item() / math.pi
    assert risk < certified(posterior, data).bound < 0.15


def test_learned_variances_are_paid_for_when_passed_back_too_and_lam_under_catoni():
    model, data = halfspace(200)
    learned = cp.fit_for_bound(model, data, "diagonal", first_var=0.03, epochs=1)
    cost = choices_for_variance(learned.prior_var)
    assert certified(learned, data).choices == cost > 100
    again = cp.fit_for_bound(model, data, "diagonal", prior_var=learned.prior_var, epochs=1)
    assert certified(again, data).choices == cost
    fixed = cp.fit_for_bound(model, data, "diagonal", prior_var=0.5, epochs=1)
    assert (fixed.prior_var, certified(fixed, data).choices) == (0.5, 1)
    assert certified(fixed, data, method="catoni").choices > 2 * abs(math.log2(fixed.lam)) + 10


@pytest.mark.parametrize("confidence", [1e-3, 5.0])
def test_a_trained_start_is_refused_unless_it_is_accounted_for(confidence):
    model, data = halfspace(200)
    model.weight.data[0, 0] = confidence
    posterior = cp.fit_for_bound(model, data, "diagonal", epochs=1)
    with pytest.raises(ValueError, match="better than chance"):
        certified(posterior, data, data_free=True)
    assert certified(posterior, data, prior_data=torch.randn(9, 8)).n == 200
    assert (
        certified(cp.fit_for_bound(model, data, "diagonal", epochs=1, untrained=True), data).n
        == 200
    )


@pytest.mark.parametrize("name", ["fixup", "tied", "unused", "normalised", "half_frozen"])
def test_awkward_models_train_and_are_left_alone(name, monkeypatch):
    monkeypatch.setattr(training, "_ROWS", 12)
    model, x, y = case(name, n=12)
    before = copy.deepcopy(model.state_dict())
    posterior = cp.fit_for_bound(model, (x.numpy(), y.numpy()), first_var=0.03, epochs=1)
    assert 0 < posterior.kl() < math.inf and not torch.equal(posterior.mean, posterior.prior_mean)
    assert model.training and all(torch.equal(v, before[k]) for k, v in model.state_dict().items())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"epochs": 0}, "epochs"),
        ({"step": -1}, "step"),
        ({"structure": "dense"}, "structure"),
        ({"prior_var": "evidence"}, "prior_var"),
        ({"first_var": 0}, "first_var"),
        ({"first_var": 1, "prior_var": 1}, "Give one"),
        ({"data": (torch.ones(9, 8), torch.linspace(0, 1, 9))}, "for classification"),
    ],
)
def test_bad_input_is_named(arguments, message):
    model, data = halfspace(20)
    with pytest.raises((TypeError, ValueError), match=message):
        cp.fit_for_bound(**{"model": model, "data": data} | arguments)
