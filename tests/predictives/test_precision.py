"""Half precision against float32. A CPU is lent a GPU's formats, and runs the same code."""

import threading

import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch import nn
from zoo import DEVICES, Custom

import coldpac_utils as cp
from coldpac_utils.models.convolutional import image_classifier
from coldpac_utils.predictives import precision

every_device = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture
def half(monkeypatch):
    monkeypatch.setattr(precision, "half_formats", lambda _: (torch.float16, torch.bfloat16))


def both(model, data, lams, *, draws=8, **options):
    posterior = cp.fit(model, data, **{"structure": "isotropic"} | options)
    return [cp.sweep(posterior, data, lams, draws, precision=p) for p in ("mixed", "exact")]


def dense(device, run=lambda self, x: self.out(self.hidden(x).relu())):
    torch.manual_seed(0)
    model = Custom(run, hidden=nn.Linear(4, 16), out=nn.Linear(16, 3))
    return model.to(device), (torch.randn(600, 4), torch.arange(600) % 3)


@every_device
def test_a_residual_network_gets_the_same_draws_and_scores(half, device):
    torch.manual_seed(0)
    model = image_classifier("wide_resnet", seed=0, width=1).to(device)
    nn.init.normal_(model.head.weight, std=0.3)
    data = torch.randn(12, 3, 4, 4), torch.arange(12) % 10
    mixed, exact = both(model, data, [1, 1e6], draws=3, prior_var=1e-3, mc_samples=1)
    assert mixed.precision.tolist() == ["float16"] * 2 and "precision" not in exact
    assert 0 < (mixed.nll - exact.nll).abs().max() < 0.002 < abs(exact.nll[0] - exact.nll[1])
    np.testing.assert_allclose(mixed.gibbs_nll, exact.gibbs_nll, atol=0.002)
    assert mixed.kl.equals(exact.kl)


@every_device
def test_each_lam_gets_the_first_format_that_holds_its_outputs(half, device):
    mixed, exact = both(*dense(device), [1e-12, 1e6], prior_var=1e5)
    assert mixed.precision.tolist() == ["bfloat16", "float16"]
    np.testing.assert_allclose(mixed.nll, exact.nll, rtol=0.01)


@every_device
def test_an_overflow_that_the_probe_missed_is_not_reported_as_a_score(half, device, monkeypatch):
    monkeypatch.setattr(precision, "PROBED_ROWS", 300)  # the even rows
    model, (x, y) = dense(device)
    posterior = cp.fit(model, (x, y), prior_var=1e-6)
    x[1] *= 1e6
    mixed, exact = (cp.sweep(posterior, (x, y), [1], 4, precision=p) for p in ("mixed", "exact"))
    assert mixed.precision[0] != "float16"
    assert mixed.nll[0] == pytest.approx(exact.nll[0], rel=0.02)


@every_device
def test_targets_finer_than_half_precision_keep_float32(half, device):
    model = nn.Linear(1, 1).to(device)
    model.weight.data.fill_(1), model.bias.data.fill_(10)
    x = torch.linspace(0, 1, 200)[:, None]
    data = x, x + 10 + 1e-3 * x.mul(50).sin()  # Rounding hardly moves the NLL, but ruins the RMSE.
    mixed, exact = both(model, data, [1e9], likelihood="regression")
    assert mixed.pop("precision").tolist() == ["float32"]
    assert_frame_equal(mixed, exact)


@every_device
def test_a_model_that_needs_its_own_layout_still_gets_half_precision(half, device):
    torch.manual_seed(0)
    run = lambda self, x: self.out(self.conv(x).view(len(x), -1))  # noqa: E731
    model = Custom(run, conv=nn.Conv2d(2, 4, 2), out=nn.Linear(16, 3)).to(device)
    mixed, exact = both(model, (torch.randn(60, 2, 3, 3), torch.arange(60) % 3), [1])
    assert mixed.precision[0] == "float16"
    assert mixed.nll[0] == pytest.approx(exact.nll[0], abs=0.002)


@every_device
def test_a_model_that_fails_under_autocast_keeps_float32(half, device):
    def run(self, x):
        return self.out(torch.zeros(len(x), 16, device=x.device).lerp_(self.hidden(x), 0.5))

    assert both(*dense(device, run), [1])[0].precision[0] == "float32"


@every_device
def test_no_other_thread_sees_half_precision(half, device):
    seen = set()

    def look():
        unit = torch.eye(2, device=device)
        seen.add(((unit @ unit).dtype, torch.backends.cuda.matmul.fp32_precision == "tf32"))

    def run(self, x):
        if torch.is_autocast_enabled(device):
            (other := threading.Thread(target=look)).start()
            other.join()
        return self.out(self.hidden(x))

    both(*dense(device, run), [1], draws=2)
    assert seen == {(torch.float32, False)} and not torch.is_autocast_enabled(device)


def test_elsewhere_mixed_means_exact(request):
    model, data = dense("cpu")
    mixed, exact = both(model, data, [1, 10])
    assert mixed.pop("precision").tolist() == ["float32"] * 2
    assert_frame_equal(mixed, exact)
    request.getfixturevalue("half")
    posterior = cp.fit(model, data)
    assert (
        cp.sweep(posterior, data, [1], 2, "linearised", precision="mixed").precision[0] == "float32"
    )
    assert both(model.double(), data, [1])[0].precision[0] == "float64"
    with pytest.raises(ValueError, match=r"precision.*exact.*mixed"):
        cp.sweep(posterior, data, [1], precision="float16")
