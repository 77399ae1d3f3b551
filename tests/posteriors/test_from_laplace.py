import pytest
import torch
from laplace import Laplace
from laplace.curvature import CurvlinopsHessian
from torch.distributions import MultivariateNormal, kl_divergence
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset
from zoo import case, covariance

import coldpac_utils as cp


def fitted(likelihood="classification", subset="all", structure="kron", name="mlp", **options):
    model, x, y = case(name)
    if likelihood == "regression":
        y, options = torch.randn(9, 3).double(), options | {"sigma_noise": 0.7}
    la = Laplace(
        model, likelihood, subset_of_weights=subset, hessian_structure=structure, **options
    )
    la.fit(DataLoader(TensorDataset(x, y), batch_size=4))
    return la, x, y


def dense_precision(la):
    precision = la.posterior_precision
    if not isinstance(precision, torch.Tensor):
        return precision.to_matrix()
    return precision.diag() if precision.ndim == 1 else precision


@pytest.mark.parametrize("likelihood", ["classification", "regression"])
@pytest.mark.parametrize("subset", ["all", "last_layer"])
@pytest.mark.parametrize("structure", ["diag", "kron", "full"])
def test_the_gaussian_its_prior_and_its_temperature_carry_over(likelihood, subset, structure):
    la, x, _ = fitted(
        likelihood, subset, structure, temperature=0.2, prior_precision=3, prior_mean=0.1
    )
    posterior = cp.from_laplace(la)
    prior = MultivariateNormal(0 * la.mean + 0.1, torch.eye(len(la.mean)).double() / 3)
    expected = kl_divergence(
        MultivariateNormal(la.mean, precision_matrix=dense_precision(la)), prior
    )
    assert posterior.lam == 5
    assert posterior.kl() == pytest.approx(expected.item())
    assert posterior.log_evidence() == pytest.approx(la.log_marginal_likelihood().item())
    assert_close(covariance(posterior), torch.linalg.inv(dense_precision(la)))
    if likelihood == "regression":
        mean, spread = la(x)
        variance = spread.diagonal(dim1=1, dim2=2) + 0.49
        assert_close(posterior.predict(x, predictive="linearised"), (mean, variance))


@pytest.mark.parametrize(("structure", "count"), [("kron", 4), ("diag", 4), ("diag", 96)])
def test_priors_per_layer_and_per_weight_carry_over(structure, count):
    precision = torch.arange(1, count + 1).double()
    la, _, _ = fitted(structure=structure, name="viewed", prior_precision=precision)
    assert_close(torch.linalg.inv(covariance(cp.from_laplace(la))), dense_precision(la))


def test_a_last_layer_posterior_must_account_for_its_backbone():
    la, x, y = fitted(subset="last_layer")
    posterior = cp.from_laplace(la)
    assert posterior.parameter_names == ("2.weight", "2.bias")
    with pytest.raises(ValueError, match=r"does not pay for 0\.weight"):
        cp.certify(posterior, (x, y), prior_data=None)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: case("mlp")[0], "la is a Sequential"),
        (lambda: Laplace(case("mlp")[0], "classification"), "not been fitted"),
        (lambda: fitted(damping=True)[0], "damping"),
        (lambda: fitted(temperature=-1.0)[0], "temperature"),
        (lambda: fitted(structure="full", prior_precision=torch.arange(1.0, 5))[0], "one block"),
    ],
)
def test_what_cannot_be_converted_is_refused(build, message):
    la = build()
    with pytest.raises((TypeError, ValueError), match=message):
        cp.from_laplace(la)


def test_monte_carlo_curvature_is_still_labelled():
    la, _, _ = fitted(backend_kwargs={"stochastic": True})
    assert "Monte Carlo" in repr(cp.from_laplace(la))
    assert "Monte Carlo" not in repr(cp.from_laplace(fitted()[0]))


def fitted_on_mlp(**options):
    model, x, y = case("mlp", dtype=torch.float32)
    la = Laplace(model, "classification", **options)
    la.fit(DataLoader(TensorDataset(x, y), batch_size=9))
    return la, x


def test_no_hook_of_laplace_torchs_comes_along():
    la, x = fitted_on_mlp()
    hooks = [len(module._forward_hooks) for module in la.model.modules()]
    posterior = cp.from_laplace(la)
    assert any(hooks) and hooks == [len(module._forward_hooks) for module in la.model.modules()]
    assert not any(m._forward_hooks or m._backward_hooks for m in posterior.network.modules())
    features = dict(la.model._features)
    posterior.predict(x[:2])
    assert features and all(la.model._features[name] is kept for name, kept in features.items())


@pytest.mark.filterwarnings("error::UserWarning")
def test_clamping_negative_curvature_is_announced():
    full = {"subset_of_weights": "all", "hessian_structure": "full"}
    assert cp.from_laplace(fitted_on_mlp(**full)[0]).structure == "full"
    la, _ = fitted_on_mlp(**full, backend=CurvlinopsHessian)
    with pytest.warns(UserWarning, match="negative eigenvalues.*set to zero"):
        cp.from_laplace(la)
