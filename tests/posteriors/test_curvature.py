import pytest
import torch
from laplace import KronLaplace
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset
from zoo import DEVICES, MODELS, case, curvature, gauss_newton, mlp

import coldpac_utils as cp
from coldpac_utils.weights.eigenbasis import eigenbasis

every_model = pytest.mark.parametrize("name", MODELS)
every_device = pytest.mark.parametrize("device", DEVICES)


@every_model
@every_device
def test_diagonal_and_isotropic_match_the_dense_matrix(name, device):
    model, x, y = case(name, device=device)
    expected = gauss_newton(model, x).diag()
    diagonal = cp.fit(model, (x, y), structure="diagonal", batch_size=4)
    isotropic = cp.fit(model, (x, y), structure="isotropic")
    assert_close(curvature(diagonal), expected.diag())
    assert_close(curvature(isotropic), expected.mean() * torch.eye(len(expected)).double())


@every_model
@every_device
def test_kfac_factors_only_plain_layers_and_keeps_the_rest_diagonal(name, device):
    model, x, y = case(name, device=device)
    posterior = cp.fit(model, (x, y), batch_size=4)
    factored = {b.names[0].rpartition(".")[0] for b in posterior.blocks if b.left is not None}
    assert factored == MODELS[name][2]
    rest = torch.cat([torch.full((b.size,), b.left is None) for b in posterior.blocks])
    assert_close(curvature(posterior).diag()[rest], gauss_newton(model, x).diag()[rest])


@pytest.mark.parametrize("name", ["mlp", "inplace", "normalised", "twice", "half_frozen"])
def test_kfac_is_exact_for_dense_layers_on_one_example(name):
    model, x, y = case(name, n=1)
    posterior, expected = cp.fit(model, (x, y)), gauss_newton(model, x)
    within = torch.block_diag(
        *(
            torch.eye(b.size) if b.left is None else torch.ones(b.size, b.size)
            for b in posterior.blocks
        )
    )
    assert_close(curvature(posterior), expected * within)


@pytest.mark.parametrize("name", ["mlp", "viewed"])
@pytest.mark.parametrize("likelihood", ["classification", "regression"])
def test_kfac_matches_laplace_torch(name, likelihood):
    model, x, y = case(name)
    noise = 1.0
    if likelihood == "regression":
        y, noise = torch.randn(len(x), 3).double(), 0.5
    posterior = cp.fit(model, (x, y), likelihood, noise_var=noise**2, prior_var=0.25, batch_size=2)
    peer = KronLaplace(model, likelihood, sigma_noise=noise, prior_precision=4.0, temperature=0.1)
    peer.fit(DataLoader(TensorDataset(x, y), batch_size=5))
    precision = 10 * curvature(posterior) + 4 * torch.eye(posterior.size)
    assert_close(precision, peer.posterior_precision.to_matrix())
    assert posterior.at(10).log_evidence() == pytest.approx(peer.log_marginal_likelihood().item())


def test_block_diagonal_shares_the_inputs_second_moment_between_neurons():
    model, x, y = case("bare")
    p = model(x).softmax(1).detach()
    expected = torch.kron(torch.eye(3) * (p * (1 - p)).sum(0).mean(), x.T @ x / len(x))
    assert_close(curvature(cp.fit(model, (x, y), structure="block"))[:12, :12], expected)


def test_regression_with_several_outputs_divides_by_the_noise():
    model, x, _ = case("cnn")
    posterior = cp.fit(model, (x, torch.randn(9, 3)), "regression", "diagonal", noise_var=0.3)
    assert_close(curvature(posterior).diag(), gauss_newton(model, x, noise_var=0.3).diag())


def test_saturated_softmax_has_zero_curvature():
    model, x, y = case("bare", dtype=torch.float32)
    model.bias.data = torch.tensor([500.0, 0.0, -500.0])
    assert cp.fit(model, (x, y), structure="diagonal").curvature_trace() == pytest.approx(
        0, abs=1e-30
    )


def test_a_single_logit_is_a_two_class_model():
    _, x, y = case("mlp")
    model = nn.Linear(4, 1, bias=False).double()
    p = model(x).sigmoid().detach()
    posterior = cp.fit(model, (x, y % 2), structure="diagonal")
    assert_close(curvature(posterior).diag(), (p * (1 - p) * x**2).sum(0))


@pytest.mark.parametrize("structure", ["isotropic", "diagonal", "kfac"])
def test_monte_carlo_curvature_is_close_labelled_and_free_of_the_batch_size(structure):
    torch.manual_seed(0)
    model, data = mlp(40).double(), (torch.randn(600, 4), torch.zeros(600))
    exact = cp.fit(model, data, structure=structure)
    one, other = (
        cp.fit(model, data, structure=structure, mc_samples=4, batch_size=size)
        for size in (97, 600)
    )
    assert one.curvature_trace() == pytest.approx(exact.curvature_trace(), rel=0.03)
    assert one.curvature_trace() != exact.curvature_trace()
    assert_close(curvature(one), curvature(other))
    assert "Monte Carlo" in repr(one) and "Monte Carlo" not in repr(exact)


def test_a_basis_has_no_entries_whose_products_would_be_subnormal():
    matrix = torch.tensor([[1, 1e-15], [1e-15, 2]], dtype=torch.float64)
    assert eigenbasis(matrix, matrix)[1].count_nonzero() == 4
    assert eigenbasis(matrix, matrix.float())[1].abs().equal(torch.eye(2))
