from unittest.mock import patch

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import covariance, curvature, gauss_newton, jacobian

import coldpac_utils as cp
from coldpac_utils.posteriors import gradients
from coldpac_utils.posteriors.isolation import isolated
from coldpac_utils.posteriors.linearised import GaussianPredictive


@pytest.fixture
def sparse_sums():
    with (
        patch.object(gradients, "_LEAST_SPARSE_PRODUCT", 0),
        patch.object(gradients, "embedding_bag", side_effect=gradients.embedding_bag) as spy,
    ):
        yield spy


def pooled_case():
    """The convolution has more positions than outputs, and fewer than columns."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 3)
    ).double()
    model[0].bias.data = torch.tensor([-0.1, -9, -0.2, -0.1]).double()  # one row is dead
    x = torch.randn(7, 2, 6, 6).double()
    x[3] = 0  # and so is all of this example
    return model, x, torch.arange(7) % 3


def test_summing_only_live_positions_leaves_the_diagonal_exact(sparse_sums):
    model, x, y = pooled_case()
    posterior = cp.fit(model, (x, y), structure="diagonal", batch_size=4)
    assert sparse_sums.call_count == len(x)
    assert_close(curvature(posterior).diag(), gauss_newton(model, x).diag())


@pytest.mark.parametrize("structure", ["diagonal", "block"])
def test_summing_only_live_positions_leaves_the_covariance_exact(structure, sparse_sums):
    model, x, y = pooled_case()
    posterior = cp.fit(model, (x, y), structure=structure, prior_var=0.5)
    J = jacobian(model, x)[1]
    J = J[:, :-1] - J[:, -1:]
    sparse_sums.reset_mock()
    with isolated():
        found = GaussianPredictive(posterior, x, [0.1, 30.0], None).covariances
    assert sparse_sums.call_count == len(x)
    for lam in (0.1, 30.0):
        assert_close(found[lam], J @ covariance(posterior.at(lam)) @ J.mT)
