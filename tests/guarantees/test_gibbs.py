import math

import mpmath
import pytest
import torch
from torch import nn
from zoo import DEVICES, case

import coldpac_utils as cp
from coldpac_utils.certificates import gibbs_risk
from coldpac_utils.weights import noise


def easy_case(n=2000, device="cpu", **options):
    generator = torch.Generator().manual_seed(0)
    y = torch.randint(3, (n,), generator=generator)
    x = 3 * torch.eye(3)[y] + torch.randn(n, 3, generator=generator)
    model = nn.Linear(3, 3, bias=False).to(device)
    model.weight.data.copy_(2 * torch.eye(3))
    return cp.fit(model, (x, y), structure="diagonal", **{"prior_var": 1.0} | options), (x, y)


def kl_inverse(q, c):
    def excess(p):
        return q * mpmath.log(q / p) + (1 - q) * mpmath.log((1 - q) / (1 - p)) - c

    return float(mpmath.findroot(excess, (q, 1 - 1e-12), solver="bisect"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("choices", [1, 12, 2**2000], ids=["1", "12", "2^2000"])
def test_maurers_bound_recomputes_from_the_certificates_fields(choices, device):
    posterior, data = easy_case(device=device)
    c = cp.certify(posterior, data, prior_data=None, delta=0.035, mc_delta=0.01, choices=choices)
    risk = kl_inverse(c.empirical, (math.log(choices) + math.log(100)) / c.draws)
    nats = c.kl + math.log(choices) + math.log(2 * math.sqrt(2000) / 0.025)
    assert c.bound == pytest.approx(kl_inverse(risk, nats / 2000))
    assert sum(cost for _, cost in c.ledger) == pytest.approx(c.bound)
    assert (c.n, c.draws, c.kl, c.choices) == (2000, 100_000, posterior.kl(), choices)


@pytest.mark.parametrize(("method", "paid"), [("maurer", 2 * 3), ("catoni", 2 * 3 * 4)])
def test_a_search_finds_the_best_candidate_and_pays_for_it(method, paid):
    posterior, data = easy_case()
    lams, variances = [1e-4, 1e-2, 0.5, 1e6], [1e-3, 1.0, 1e9]
    options = {"prior_data": None, "method": method, "draws": 20_000}
    found = cp.certify(posterior, data, lams=lams, prior_vars=variances, choices=2, **options)
    each = [
        cp.certify(posterior.at(lam, prior_var=variance), data, choices=paid, **options).bound
        for lam in lams
        for variance in variances
    ]
    assert (found.choices, found.bound) == (paid, min(each))


def test_catonis_bound_uses_the_posteriors_lam():
    posterior, data = easy_case()
    c = cp.certify(posterior.at(0.7), data, prior_data=None, method="catoni")
    risk = kl_inverse(c.empirical, math.log(100) / c.draws)
    expected = (1 - math.exp(-0.7 * risk - (c.kl + math.log(25)) / 2000)) / (1 - math.exp(-0.7))
    assert c.bound == pytest.approx(expected)
    assert "λ and the prior were fixed" in " ".join(str(c).split())


def test_the_final_draws_come_from_a_stream_that_nothing_else_used(monkeypatch):
    seeds = []
    for module in (gibbs_risk, noise):

        def recording(*args, stream=module.stream):
            seeds.append((generator := stream(*args)).initial_seed())
            return generator

        monkeypatch.setattr(module, "stream", recording)
    posterior, data = easy_case(100)
    cp.sweep(posterior, data, [1], 2)
    cp.certify(posterior, data, prior_data=None, lams=[0.1, 1], draws=100)
    assert len(seeds) > 3 and seeds[-1] not in seeds[:-1]


def test_the_model_averages_losses_match_their_definitions():
    posterior, (x, y) = easy_case(prior_var=1e-12)
    p = (2 * x).softmax(1)[range(2000), y]
    options = {"prior_data": None, "draws": 2000}
    error = cp.certify(posterior, (x, y), loss="average_error", **options)
    nll = cp.certify(posterior, (x, y), loss="nll", smoothing=0.1, **options)
    assert error.empirical == pytest.approx(2 * (1 - p).mean().item(), rel=1e-3)
    assert nll.empirical == pytest.approx(-(0.9 * p + 0.1 / 3).log().mean().item(), rel=1e-3)
    assert (error.bound, nll.bound) == pytest.approx((2, math.log(30)))  # the KL is enormous
    assert error.vacuous and "VACUOUS" in str(error)


def test_the_clipped_loss_matches_its_definition():
    model, x, _ = case("mlp")
    y = torch.randn(9, 3).double()
    posterior = cp.fit(model, (x, y), "regression", prior_var=1e-12)
    c = cp.certify(posterior, (x, y), prior_data=None, loss="clipped", clip=0.8, draws=9)
    expected = ((model(x) - y).abs().mean(1) / 0.8).clamp_max(1).mean()
    assert c.empirical == pytest.approx(expected.item(), rel=1e-4)
    with pytest.raises(ValueError, match='loss="clipped" and clip=c'):
        cp.certify(posterior, (x, y), prior_data=None)


def test_a_draw_that_overflows_counts_as_an_error():
    model, x, y = case("inplace", dtype=torch.float32)
    posterior = cp.fit(model, (x, 0 * y), structure="isotropic", prior_var=1e70).at(1e-70)
    assert cp.certify(posterior, (x, 0 * y), prior_data=None, draws=90).empirical > 0.9


def test_printing_states_the_guarantee_rounded_up_and_where_delta_went():
    posterior, data = easy_case()
    c = cp.certify(posterior, data, prior_data=None, choices=3)
    text = " ".join(str(c).split())
    assert c.bound <= float(text.split("is at most ")[1][:6]) < c.bound + 1e-4
    for phrase in (
        "at least 0.95",
        "Gibbs",
        "0.04 for Maurer",
        "0.01 for Monte Carlo",
        "3 choices",
    ):
        assert phrase in text
    assert not c.vacuous and "VACUOUS" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"delta": 0}, "delta"),
        ({"delta": 1}, "delta"),
        ({"mc_delta": 0.05}, "mc_delta is a part of delta"),
        ({"choices": 0}, "choices"),
        ({"choices": 0.5}, "choices"),
        ({"loss": "clipped"}, "loss.*'average_error'"),
        ({"loss": "nll", "smoothing": 0}, "smoothing"),
        ({"method": "mcallester"}, "method.*'catoni'"),
        ({"lams": [-1]}, "lams"),
        ({"draws": 0}, "draws"),
        ({"data_free": "no"}, "data_free"),
    ],
)
def test_bad_input_is_named(arguments, message):
    posterior, data = easy_case(10)
    with pytest.raises((ValueError, TypeError), match=message):
        cp.certify(posterior, data, prior_data=None, **arguments)
