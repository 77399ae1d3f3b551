"""`fit_for_bound` ends no worse than its start, and pays for every prior that it could return."""

import copy
import math

import pytest
import torch
from texts import with_lora
from torch import nn

import coldpac_utils as cp
from coldpac_utils.bounds.codes import choices_for_variance
from coldpac_utils.certificates import training
from coldpac_utils.posteriors.variances import Variances, best_round

OLD, X = torch.randn(2, 400, 6, generator=torch.Generator().manual_seed(0))
SAMPLE = X, (X[:, 0] > 0).long()


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(training, "_ROUNDS", 4)
    monkeypatch.setattr(training, "_FEWEST_STEPS", 15)
    monkeypatch.setattr(training, "_ROWS", 400)


@pytest.fixture(scope="module")
def pretrained():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU())
    model.append(nn.Linear(32, 2))
    optimiser = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(60):
        nn.functional.cross_entropy(model(OLD), (OLD[:, 0] > 0).long()).backward()
        optimiser.step()
        optimiser.zero_grad()
    return model


def rescaled(model):
    """The same function, from weights of very different sizes."""
    for weight in model[0].parameters():
        weight.data /= 30
    model[2].weight.data *= 30
    return model


def adapted(model):
    return with_lora(model, target_modules=["0", "2"], init_lora_weights=True)


def bound(posterior):
    return cp.certify(posterior, SAMPLE, prior_data=OLD, draws=2000).bound


@pytest.mark.parametrize("change", [lambda model: model, rescaled, adapted])
def test_a_good_start_is_not_lost(pretrained, change):
    model = change(copy.deepcopy(pretrained))
    start = cp.fit(model, SAMPLE, prior_mean="map", prior_var=1e-12)
    at_the_price_of_one_bit = cp.certify(start, SAMPLE, prior_data=OLD, draws=2000, choices=2)
    assert bound(cp.fit_for_bound(model, SAMPLE, epochs=1)) < at_the_price_of_one_bit.bound + 0.001


def test_a_whole_pretrained_network_learns_a_new_head(pretrained):
    model = rescaled(copy.deepcopy(pretrained))
    for weight in model[-1].parameters():
        nn.init.zeros_(weight)
    assert bound(cp.fit_for_bound(model, SAMPLE, epochs=1)) < 0.3


def test_the_priors_that_can_be_returned_share_no_more_than_all_of_delta():
    start = cp.fit(nn.Linear(6, 2, bias=False), SAMPLE, prior_mean="map")
    families = []

    def rounds(variances):
        families.append(variances)
        yield start, 10**9

    kept, choices = best_round(start, None, rounds, lambda posterior: 0.1, len(X))
    grid = [1000 * math.exp(-index / 4) for index in range(1, 2000)]
    shares = [1 / family._at([variance]).choices for family in families for variance in grid]
    assert kept.kl() < 1e-6 and 0.9 < 1 / choices + sum(shares) <= 1


def test_scaled_variances_depend_on_the_sample_only_through_their_code(pretrained):
    starts = [cp.fit(pretrained, (s * X, SAMPLE[1]), prior_mean="map") for s in (1, 100)]
    one, other = (Variances.scaled(start, len(X)) for start in starts)
    assert one.values != other.values and one.groups == other.groups
    coded = one._at([0.01, 0.001])
    assert coded.choices == 4 * 3481 * math.ceil(math.pi**2 * 55**2 / 6)
    assert all(map(choices_for_variance, coded.values.values()))
    assert Variances.faint(starts[0]) == Variances.faint(starts[1])


@pytest.mark.parametrize("wide", [[0.3, 0.2, 0.1, 0.5, 0.5], [0.3, None]], ids=["worse", "NaN"])
def test_the_scaled_run_goes_on_when_the_wide_one_fails(wide):
    start = cp.fit(nn.Linear(6, 2), SAMPLE, prior_mean="map").prior()

    def rounds(variances):
        for error in [0.4, 0.3, 0.2, 0.1, 0.05] if variances.is_scaled else wide:
            if error is None:
                raise FloatingPointError
            yield start.at(error), 1  # λ carries the error that the round is to have.

    assert best_round(start, None, rounds, lambda p: p.lam, len(X))[0].lam == 0.05
