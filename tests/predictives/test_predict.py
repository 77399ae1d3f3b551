from unittest.mock import patch

import pytest
import torch
from torch import fx, nn
from torch.testing import assert_close
from zoo import DEVICES, MODELS, Custom, case, covariance, ingredients, jacobian, mlp, outputs_at

import coldpac_utils as cp
from coldpac_utils.network import gradients, kernels
from coldpac_utils.network.isolation import isolated
from coldpac_utils.predictives.cpu.fused import fused
from coldpac_utils.predictives.cpu.layout import same_but_for_rounding
from coldpac_utils.predictives.linearised import GaussianPredictive
from coldpac_utils.predictives.sampled import SampledPredictive
from coldpac_utils.predictives.tangent import TangentPredictive

every_model = pytest.mark.parametrize("name", MODELS)
every_device = pytest.mark.parametrize("device", DEVICES)


@every_model
@every_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sampled_prediction_averages_the_plain_model_over_the_draws(name, device, dtype):
    model, x, y = case(name, dtype=dtype, device=device)
    posterior = cp.fit(model, (x, y), structure="diagonal", prior_var=0.3)
    with isolated():
        draws = [outputs_at(model, w, x).softmax(1) for w in posterior.sample(4, seed=3)]
    assert_close(posterior.predict(x, draws=4, seed=3, batch_size=4), torch.stack(draws).mean(0))


@pytest.mark.parametrize("name", ["cnn", "viewed"])
def test_ordinary_networks_get_the_rewritten_forward(name):
    model, x, y = case(name, dtype=torch.float32)
    posterior = cp.fit(model, (x, y), structure="isotropic")
    with isolated():
        quick = fused(posterior.network.copy_with_weights(), x)
    assert isinstance(quick.model, fx.GraphModule)
    assert {kernels.linear, kernels.pooled_convolution} <= {
        n.target for n in quick.model.graph.nodes
    }


@pytest.mark.parametrize(
    "options",
    [{}, {"padding": (2, 0)}, {"padding": "same"}, {"stride": (2, 1)}, {"dilation": (1, 2)}],
)
def test_the_fused_convolution_gives_the_three_steps_outputs(options):
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 3, 3, **options)
    for height in range(20, 24):
        x = torch.randn(2, 2, height, height + 1)
        with torch.no_grad():
            expected = nn.functional.max_pool2d(layer(x).relu(), 2)
            assert_close(kernels.pooled_convolution(layer, x), expected)


@pytest.mark.parametrize("mask", [-1e9, -torch.inf])
def test_a_masked_logit_does_not_excuse_a_mismatch(mask):
    expected = torch.tensor([1.0, 2.0, mask])
    assert same_but_for_rounding(expected + 1e-6, expected)
    assert not same_but_for_rounding(expected + 0.01, expected)
    assert not same_but_for_rounding(torch.tensor([1.0, 2.0, 0.0]), expected)


def test_regression_variance_is_the_spread_of_the_draws_plus_the_noise():
    model, x, _ = case("mlp")
    posterior = cp.fit(model, (x, torch.randn(9, 3)), "regression", noise_var=0.2)
    draws = torch.stack([outputs_at(model, w, x) for w in posterior.sample(7)])
    assert_close(posterior.predict(x, draws=7), (draws.mean(0), draws.var(0, correction=0) + 0.2))


@every_model
@every_device
@pytest.mark.parametrize("structure", ["isotropic", "kfac"])
def test_linearised_covariance_matches_the_dense_jacobian(name, device, structure):
    model, x, y = case(name, device=device)
    posterior = cp.fit(model, (x, y), structure=structure, prior_var=0.5)
    J = jacobian(model, x)[1]
    J = J[:, :-1] - J[:, -1:]
    with isolated():
        found = GaussianPredictive(
            *ingredients(posterior, x), posterior.weights, [0.1, 30.0], batch_size=4
        ).covariances
    for lam in (0.1, 30.0):
        assert_close(found[lam].cpu(), J @ covariance(posterior.at(lam)) @ J.mT)


def test_covariances_from_many_batches_are_exact_and_in_order():
    model, x, y = case("cnn", n=200)
    posterior, lams = cp.fit(model, (x, y), prior_var=0.5), [2.0**k for k in range(10)]
    J = jacobian(model, x)[1]
    J = J[:, :-1] - J[:, -1:]
    with isolated(), patch.object(gradients, "working_floats", return_value=1000):
        found = GaussianPredictive(
            *ingredients(posterior, x), posterior.weights, lams, None
        ).covariances
    for lam in lams[::9]:
        assert_close(found[lam], J @ covariance(posterior.at(lam)) @ J.mT)


@every_model
@every_device
@pytest.mark.parametrize("forward_mode", [True, False])
def test_tangent_draws_are_the_jacobian_times_the_weight_draws(name, device, forward_mode):
    model, x, y = case(name, dtype=torch.float32, device=device)
    posterior = cp.fit(model, (x, y), structure="diagonal", prior_var=0.5)
    outputs, J = jacobian(model, x)
    with isolated():
        predictive = TangentPredictive(*ingredients(posterior, x))
        predictive._has_forward_mode = forward_mode
        found = next(predictive.outputs(posterior.weights, seed=2))
    offset = (posterior.sample(1, seed=2)[0] - posterior.mean).cpu().double()
    assert_close(found.cpu().double(), outputs + J @ offset, atol=1e-4, rtol=0)


def with_custom_sine(decorate):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.sin()

        @staticmethod
        @decorate
        def backward(context, upstream):
            return upstream * context.saved_tensors[0].cos()

    return fitted_with_many_outputs(Sine.apply)


def fitted_with_many_outputs(sine):
    _, x, y = case("mlp", dtype=torch.float32)
    model = Custom(lambda m, x: m.b(sine(m.a(x))), a=nn.Linear(4, 5), b=nn.Linear(5, 30))
    return cp.fit(model, (x, y), prior_var=1.0), x


def test_an_operation_without_forward_mode_gives_the_same_linearised_prediction():
    found, expected = (
        posterior.predict(x, draws=5, predictive="linearised")
        for posterior, x in (with_custom_sine(lambda f: f), fitted_with_many_outputs(torch.sin))
    )
    assert_close(found, expected)


def test_an_operation_with_only_a_first_backward_pass_is_refused():
    posterior, x = with_custom_sine(torch.autograd.function.once_differentiable)
    with pytest.raises(ValueError, match='predictive="sampled"'):
        posterior.predict(x, draws=5, predictive="linearised")


def test_a_layer_of_torchs_without_those_derivatives_is_refused_too():
    model = nn.Sequential(nn.EmbeddingBag(6, 4), nn.Linear(4, 30))
    x = torch.arange(12).view(4, 3) % 6
    posterior = cp.fit(model, (x, torch.arange(4)), structure="isotropic")
    with pytest.raises(ValueError, match='predictive="sampled"'):
        posterior.predict(x, draws=2, predictive="linearised")


@pytest.mark.parametrize("classes", [3, 30])
def test_linearised_probabilities_match_dense_sampling(classes):
    _, x, y = case("mlp")
    model = mlp(classes).double()
    posterior = cp.fit(model, (x, y), prior_var=1.0)
    outputs, J = jacobian(model, x)
    offsets = (
        torch.randn(20_000, posterior.size).double()
        @ torch.linalg.cholesky(covariance(posterior)).T
    )
    expected = (outputs + torch.einsum("ncd,sd->snc", J, offsets)).softmax(2).mean(0)
    found = posterior.predict(x, draws=3000, predictive="linearised")
    assert (found - expected).norm() < 0.3 * (outputs.softmax(1) - expected).norm()


def test_linearised_regression_is_exact():
    model, x, _ = case("fixup")
    posterior = cp.fit(model, (x, torch.randn(9, 3)), "regression", "block", noise_var=0.2).at(3)
    outputs, J = jacobian(model, x)
    variance = (J @ covariance(posterior) @ J.mT).diagonal(dim1=1, dim2=2) + 0.2
    assert_close(posterior.predict(x, predictive="linearised"), (outputs, variance))


@pytest.mark.parametrize("name", ["mlp", "cnn", "fixup", "sequence"])
@pytest.mark.parametrize("structure", ["diagonal", "kfac"])
@every_device
def test_linearised_regression_has_its_closed_form_with_many_outputs(name, structure, device):
    inner, x, _ = case(name, n=5, device=device)
    model = nn.Sequential(inner, nn.Tanh(), nn.Linear(3, 30).to(x))
    y, lams = torch.randn(5, 30).double(), [0.1, 10.0]
    posterior = cp.fit(model, (x, y), "regression", structure, noise_var=0.01, prior_var=1.0)
    table = cp.sweep(posterior, (x, y), lams, predictive="linearised", batch_size=2)
    outputs, J = jacobian(model, x)
    for lam, row in zip(lams, table.itertuples(), strict=True):
        spread = J @ covariance(posterior.at(lam)) @ J.mT + 0.01 * torch.eye(30).double()
        expected = -torch.distributions.MultivariateNormal(outputs, spread).log_prob(y).mean()
        assert (row.nll, row.draws) == (pytest.approx(expected.item(), rel=1e-8), 0)
        found = posterior.at(lam).predict(x, predictive="linearised")
        assert_close(found, (outputs, spread.diagonal(dim1=1, dim2=2)), check_device=False)


def test_any_distribution_of_weights_can_drive_the_sampled_predictive():
    class TwoNetworks:
        def draws(self, seed):
            yield members.clone()

        def kl(self):
            return None

    model, x, y = case("cnn")
    posterior = cp.fit(model, (x, y), structure="isotropic")
    members = torch.randn(2, posterior.size).double()
    with isolated():
        found = list(SampledPredictive(*ingredients(posterior, x)).outputs(TwoNetworks(), 0))
    assert_close(found, [outputs_at(model, weights, x) for weights in members])
