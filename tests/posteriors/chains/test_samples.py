"""A user's own draws, against the networks that they stand for."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from torch import nn

import coldpac_utils as cp

X, Y = torch.randn(30, 3, generator=torch.Generator().manual_seed(0)), torch.arange(30) % 2


def member(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))
    model(5 * torch.randn(20, 3))
    return model.eval()


@pytest.mark.parametrize("as_given", [list, nn.ModuleList, lambda ms: [m.state_dict() for m in ms]])
def test_an_ensemble_keeps_each_members_own_batchnorm(as_given):
    ensemble = [member(seed) for seed in range(5)]
    each = torch.stack([model(X).softmax(1) for model in ensemble]).detach()
    samples = cp.from_samples(member(9), {1: as_given(ensemble)}, data=(X, Y))
    torch.testing.assert_close(samples.predict(X), each.mean(0))
    aleatoric = torch.special.entr(each).sum(2).mean(0)
    np.testing.assert_allclose(samples.uncertainty(X).aleatoric, aleatoric, rtol=1e-5)
    [row] = cp.sweep(
        samples, (X, Y), [1], metrics={"first": lambda p, _: float(p[0, 0])}
    ).itertuples()
    right = each[:, range(30), Y]
    expected = (-right.mean(0).log().mean(), -right.log().mean(), each[:, 0, 0].mean())
    assert (row.nll, row.gibbs_nll, row.first) == pytest.approx([*map(float, expected)], rel=1e-5)
    assert not row.mixed and row.gibbs_nll_se == pytest.approx(
        right.log().mean(1).std().item() / 5**0.5, 1e-4
    )


@pytest.mark.parametrize("shape", [lambda w: w, lambda w: w.view(3, 7, 8), list, np.asarray])
@pytest.mark.filterwarnings("ignore:The chains have not mixed")
def test_flat_draws_follow_the_order_of_the_parameters(shape):
    weights = torch.randn(21, 8, generator=torch.Generator().manual_seed(0))
    outputs = torch.stack([X @ w[:6].view(2, 3).T + w[6:] for w in weights])
    samples = cp.from_samples(nn.Linear(3, 2), {3: shape(weights)}, "regression", noise_var=0.5)
    expected = outputs.mean(0), outputs.var(0, correction=0) + 0.5
    torch.testing.assert_close(samples.predict(X), expected)
    rmse = cp.sweep(samples, (X, X[:, :2]), [3]).rmse.item()
    assert rmse == pytest.approx(float((expected[0] - X[:, :2]).square().mean().sqrt()), rel=1e-5)


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
def test_standard_errors_match_the_spread_between_autocorrelated_runs():
    # These chains are worth a ninth as many independent draws, so naive errors are a third as big.
    noise = np.random.default_rng(0).normal(size=(40, 2, 500, 1))
    runs = lfilter([0.6], [1, -0.8], noise, axis=2)[:, :, 20:]
    draws = {lam: run for lam, run in enumerate(runs, 1)}
    samples = cp.from_samples(nn.Linear(1, 1, bias=False), draws, "regression")
    table = cp.sweep(samples, (torch.ones(2, 1), torch.full((2, 1), 2.0)), samples.lams)
    for name in ("nll", "gibbs_nll", "rmse", "gibbs_rmse"):
        assert table[f"{name}_se"].mean() == pytest.approx(table[name].std(), rel=0.3)
    assert table.ess.mean() == pytest.approx(960 / 9, rel=0.3)


def test_a_single_chain_that_drifts_is_caught_and_independent_draws_are_not():
    noise = torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
    with pytest.warns(UserWarning, match=r"not mixed at lam = 2 \("):
        cp.from_samples(nn.Linear(3, 2), {1: noise, 2: noise.cumsum(0)}, data=(X, Y))


def test_mistakes_are_refused_with_their_cure():
    model, weights = nn.Linear(3, 2), torch.arange(32.0).view(4, 8)
    samples = cp.from_samples(model, {1: weights})
    for call, message in [
        (lambda: cp.from_samples(model, weights), r"\{1.0: draws\}"),
        (lambda: cp.from_samples(model, model.state_dict()), "must map each λ"),
        (lambda: cp.from_samples(model, {1: weights.T}), "d = 8"),
        (lambda: cp.from_samples(model, {1: [weights, weights[:2]]}), "equal length"),
        (lambda: cp.from_samples(model, {1: weights / 0}), "blew up"),
        (lambda: cp.from_samples(model, {1: [nn.Linear(4, 2)]}), "does not fit model: weight"),
        (lambda: cp.from_samples(model, {1: [model.state_dict()] * 3}), "deepcopy"),
        (lambda: samples.at(2), "Choose from 1,"),
        (lambda: samples.sample(5), "only 4 draws"),
        (lambda: cp.sweep(samples, (X, Y), [1], predictive="linearised"), "Leave out predictive"),
        (lambda: cp.certify(samples, (X, Y), prior_data=None), "cannot be certified.*KL"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.skipif(sys.platform != "linux", reason="It limits the private memory of a process.")
def test_saving_does_not_copy_draws_that_are_on_disk(tmp_path):
    script = """
import re, resource, sys, numpy as np, torch
from dataclasses import replace
import coldpac_utils as cp
from coldpac_utils.posteriors.chains.samples import Draws
model, (draws, saved) = torch.nn.Linear(999, 100), sys.argv[1:]
samples = cp.from_samples(model, {1.0: torch.zeros(2, 100_000)})
samples.save(saved)
mapped = torch.from_numpy(np.memmap(draws, np.float32, "w+", shape=(1, 300, 100_000)))
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + mapped.nbytes // 2, resource.RLIM_INFINITY))
replace(samples, by_lam={1.0: Draws(mapped)}).save(saved)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a", tmp_path / "b"], check=True)
    assert cp.load(tmp_path / "b", nn.Linear(999, 100)).diagnostics.draws[0] == 300
    assert (tmp_path / "b").stat().st_mode == (tmp_path / "a").stat().st_mode
