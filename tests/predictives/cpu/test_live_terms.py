from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from zoo import MODELS, Custom, case, covariance, jacobian

import coldpac_utils as cp
from coldpac_utils.network.isolation import isolated
from coldpac_utils.predictives import linearised
from coldpac_utils.predictives.cpu import live_terms

LAMS = [3.0**k for k in range(-3, 7)]


@pytest.fixture
def loops():
    """Small jobs take the compiled loops too. The mock records whether they did."""
    with (
        patch.object(linearised, "_WORTH_COMPILING", 0),
        patch.object(live_terms, "live_covariance", wraps=live_terms.live_covariance) as spy,
    ):
        yield spy


def assert_exact(model, x, structure="diagonal", **tolerances):
    posterior = cp.fit(model, (x, torch.arange(len(x)) % 3), structure=structure, prior_var=0.5)
    J = jacobian(model, x)[1]
    J = J[:, :-1] - J[:, -1:]
    with isolated():
        found = linearised.GaussianPredictive(posterior, x, LAMS, batch_size=4).covariances
    for lam in LAMS[::9]:
        assert_close(found[lam].double(), J @ covariance(posterior.at(lam)) @ J.mT, **tolerances)


def convolved(after, size, dtype=torch.float64):
    """A convolution with one dead row, and inputs with one dead example."""
    torch.manual_seed(0)
    conv, x = nn.Conv2d(2, 5, 3), torch.randn(7, 2, size, size + 1)
    conv.bias.data = torch.tensor([-9, -0.9, -0.5, -0.2, -0.1])
    x[3] = 0
    head = nn.Linear(after(conv(x))[0].numel(), 5)
    model = Custom(lambda m, x: m.head(after(m.conv(x)).flatten(1)), conv=conv, head=head)
    return model.to(dtype), x.to(dtype)


def pooled(h):
    return F.max_pool2d(h, 2).relu()


# What follows the convolution, the images' height, and whether the loops take it.
AFTER = {
    "pool": (pooled, 8, True),
    "pool in place": (lambda h: F.max_pool2d(h, 2).relu_(), 6, True),
    "pool without zeros": (lambda h: F.max_pool2d(h, 2).tanh(), 8, True),
    "overlapping pool": (lambda h: F.max_pool2d(h, 5, 3, 2, ceil_mode=True), 12, True),
    "dilated pool": (lambda h: F.max_pool2d(h, 2, 3, dilation=2), 9, True),
    "few positions": (F.relu, 3, True),
    "few positions without zeros": (torch.tanh, 3, False),
    "pool that hardly shrinks": (lambda h: F.max_pool2d(h, 2, 1), 6, False),
    "pool and a shortcut": (lambda h: pooled(h) + h.mean((2, 3), keepdim=True), 6, False),
    "two pools": (lambda h: pooled(h) * pooled(h), 6, False),
    "change before the pool": (lambda h: pooled(h.mul_(-2)), 6, False),
}


@pytest.mark.parametrize("name", AFTER)
@pytest.mark.parametrize("structure", ["isotropic", "diagonal", "block", "kfac"])
def test_covariances_are_exact_whatever_reads_the_convolution(name, structure, loops):
    after, size, taken = AFTER[name]
    assert_exact(*convolved(after, size), structure)
    assert loops.called == (taken and structure != "kfac")


@pytest.mark.parametrize("name", MODELS)
def test_covariances_are_exact_for_every_model(name, loops):
    assert_exact(*case(name)[:2])


def test_threads_share_a_batch_in_float32(loops, two_threads):
    assert_exact(*convolved(pooled, 8, torch.float32), atol=1e-5, rtol=1e-4)
    assert loops.called


def test_a_wide_layer_is_taken_in_parts(loops):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(900, 1, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(4, 4)
    ).double()
    x = torch.randn(3, 900, 6, 6).double()
    posterior = cp.fit(model, (x, torch.arange(3)), structure="diagonal", prior_var=0.5)
    J = jacobian(model, x)[1]
    J = J[:, :-1] - J[:, -1:]
    variances = torch.cat([block.variance(LAMS[4]).flatten() for block in posterior.blocks])
    with isolated():
        found = linearised.GaussianPredictive(posterior, x, LAMS, None).covariances
    assert loops.called
    assert_close(found[LAMS[4]], J * variances @ J.mT)


def test_a_small_job_compiles_nothing():
    with patch.object(live_terms, "live_covariance") as spy:
        assert_exact(*convolved(pooled, 8))
    assert not spy.called
