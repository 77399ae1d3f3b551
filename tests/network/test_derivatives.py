"""Layers and forward passes with unusual derivatives, against central differences in float64."""

from functools import partial

import pytest
import torch
from texts import distilbert, loader, sentences, with_lora
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from zoo import Custom, case, covariance, curvature, outputs_at, trainable

import coldpac_utils as cp
from coldpac_utils.network import unfused

_, X, Y = case("mlp", n=3)  # As many rows as outputs, so that an axis can pass for another.
TARGETS = torch.zeros(3, 3)


def around(layer, shape=(4,), run=lambda layer, h: layer(h)):
    def forward(m, x):
        return m.head(run(m.layer, m.a(x).reshape(-1, *shape)).flatten(1).tanh())

    return Custom(forward, a=nn.Linear(4, 4), layer=layer, head=nn.Linear(4, 3))


def energy(run):
    return around(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh()), run=run)


@torch.enable_grad()
def with_force(layer, h, create_graph=True):
    h = h if h.requires_grad else h.requires_grad_()
    value = layer(h)
    return value + torch.autograd.grad(value.sum(), h, create_graph=create_graph)[0]


def with_tangent(layer, h):
    with forward_ad.dual_level():
        return sum(forward_ad.unpack_dual(layer(forward_ad.make_dual(h, torch.ones_like(h)))))


MODELS = {
    "PReLU": lambda: around(nn.PReLU()),
    "PReLU by channel": lambda: around(nn.PReLU(2), (2, 2, 1)),
    "GroupNorm": lambda: around(nn.GroupNorm(1, 2), (2, 2)),
    "Bilinear": lambda: around(nn.Bilinear(4, 4, 4), run=lambda layer, h: layer(h, h)),
    "DoRA": lambda: with_lora(around(nn.Tanh()), target_modules=["a"], use_dora=True),
    "DoRA in a convolution": lambda: with_lora(
        around(nn.Conv2d(2, 2, 1), (2, 2, 1)), target_modules=["layer"], use_dora=True
    ),
    "a gradient in forward": lambda: energy(with_force),
    "a tangent in forward": lambda: energy(with_tangent),
    "a checkpoint": lambda: energy(partial(checkpoint, use_reentrant=False)),
}


def built(name):
    torch.manual_seed(0)
    return MODELS[name]().double()


def differences(model):
    """The Jacobian of what the draws compute, as (examples, outputs, weights)."""
    centre = nn.utils.parameters_to_vector(trainable(model)).detach()
    steps = 1e-6 * torch.eye(len(centre)).double()
    slopes = [outputs_at(model, centre + s, X) - outputs_at(model, centre - s, X) for s in steps]
    return torch.stack(slopes, -1) / 2e-6


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MODELS)
def test_curvature_and_predictions_are_those_of_the_draws(name):
    model = built(name)
    J = differences(model)
    diagonal = cp.fit(model, (X, TARGETS), "regression", "diagonal")
    assert_close(curvature(diagonal).diag(), J.square().sum((0, 1)))
    # On one example, Kronecker factors are exact.
    posterior = cp.fit(model, (X[:1], TARGETS[:1]), "regression")
    assert_close(curvature(posterior).diag(), J[0].square().sum(0))
    variance = (J @ covariance(posterior) * J).sum(2) + 1
    assert_close(posterior.predict(X, predictive="linearised")[1], variance)
    average = sum(outputs_at(model, draw, X) for draw in posterior.sample(3)) / 3
    assert_close(posterior.predict(X, draws=3)[0], average)


def test_a_kernel_that_is_wrong_under_vmap_is_noticed(monkeypatch):
    monkeypatch.delitem(unfused._PLAIN, torch.prelu)
    model = built("PReLU by channel")
    posterior = cp.fit(model, (X, TARGETS), "regression", "diagonal")
    assert_close(curvature(posterior).diag(), differences(model).square().sum((0, 1)))


def test_a_checkpoint_around_attention_changes_nothing():
    layer = nn.TransformerEncoderLayer(2, 1, 3, batch_first=True)
    plain = around(layer, (2, 2)).double()
    saving = around(layer, (2, 2), partial(checkpoint, use_reentrant=False)).double()
    saving.load_state_dict(plain.state_dict())
    assert_close(*(curvature(cp.fit(model, (X, Y))) for model in (saving, plain)))


def test_a_model_that_returns_a_gradient_leaves_no_graph_in_its_results():
    model = Custom(lambda m, x: with_force(m.a, x), a=nn.Linear(4, 4)).double()
    posterior = cp.fit(model, (X, X), "regression")
    assert not any(part.requires_grad for part in posterior.predict(X, draws=2))


def test_dora_in_a_transformer_is_saved_and_loaded(tmp_path):
    model, data = with_lora(distilbert(), use_dora=True, layers_to_transform=[1]), sentences(6)
    saved = cp.fit(model, loader(data))
    saved.save(tmp_path / "p")
    both = (saved, cp.load(tmp_path / "p", model))
    assert_close(*(p.predict(loader(data), draws=2, predictive="linearised") for p in both))
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize(
    ("run", "cause"),
    [
        (partial(checkpoint, use_reentrant=True), "use_reentrant=False"),
        (lambda f, h: checkpoint(f, h.detach(), use_reentrant=True), "use_reentrant=True"),
        (partial(with_force, create_graph=False), "create_graph="),
    ],
)
def test_what_autograd_cannot_follow_is_refused(run, cause):
    with pytest.raises(ValueError, match=cause):
        cp.fit(energy(run).double(), (X, Y))
