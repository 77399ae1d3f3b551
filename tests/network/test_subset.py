import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from zoo import Custom, case, curvature, gauss_newton

import coldpac_utils as cp


@pytest.mark.parametrize(
    ("subset", "names"),
    [
        ("last_layer", ("5.weight", "5.bias")),
        ("0.*", ("0.weight", "0.bias")),
        (["5.bias", "[04].weight"], ("0.weight", "4.weight", "5.bias")),
    ],
)
def test_a_subset_has_its_part_of_the_dense_curvature_and_leaves_the_model_alone(subset, names):
    model, x, y = case("normalised")
    model[5].bias.requires_grad_(False)
    twin = copy.deepcopy(model)
    posterior = cp.fit(model, (x, y), structure="diagonal", subset=subset)
    cp.sweep(posterior, (x, y), [1], draws=2)
    assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert [p.requires_grad for p in model.parameters()] == [True] * 7 + [False]
    assert all(m.training and not m._forward_pre_hooks for m in model.modules())
    assert posterior.parameter_names == names
    for name, weight in twin.named_parameters():
        weight.requires_grad_(name in names)
    assert_close(curvature(posterior).diag(), gauss_newton(twin, x).diag())


def test_the_last_layer_is_the_last_to_run():
    _, x, y = case("mlp", dtype=torch.float32)
    parts = {"head": nn.Linear(4, 3), "body": nn.Linear(4, 4), "spare": nn.Linear(4, 4)}
    model = Custom(lambda m, x: m.head(m.body(x)), **parts)
    assert cp.fit(model, (x, y), subset="last_layer").parameter_names == (
        "head.weight",
        "head.bias",
    )


@pytest.mark.parametrize(
    ("subset", "message"), [(["lora_"], "'lora_'.*matches no"), ([], "patterns"), (3, "patterns")]
)
def test_a_subset_that_picks_nothing_is_refused(subset, message):
    model, x, y = case("mlp")
    with pytest.raises((TypeError, ValueError), match=message):
        cp.fit(model, (x, y), subset=subset)
