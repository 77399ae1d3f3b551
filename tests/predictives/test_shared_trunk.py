from itertools import islice

import pandas as pd
import pytest
import torch
from torch import nn
from zoo import DEVICES, MODELS, Custom, case, ingredients, outputs_at

import coldpac_utils as cp
from coldpac_utils.predictives import shared_trunk
from coldpac_utils.predictives.shared_trunk import SharedTrunkPredictive


def convolutional(structure="kfac", outputs=3, likelihood="classification", device="cpu"):
    torch.manual_seed(0)
    trunk = [nn.Conv2d(1, 6, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    dense = [nn.Linear(96, 4), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(4, outputs)]
    model = nn.Sequential(*trunk, *dense).double().to(device)
    x, y = torch.randn(12, 1, 10, 10).double().to(device), torch.arange(12).to(device) % 2
    return model, cp.fit(model, (x, y), likelihood, structure, prior_var=0.05), (x, y)


# These are dense layers all the way down, or their head would share a weight or mix positions.
UNSPLIT = {
    "mlp",
    "bare",
    "inplace",
    "half_frozen",
    "tied",
    "twice",
    "unused",
    "flipped",
    "sequence",
}


def draws(posterior, x, count):
    with torch.no_grad():
        source = SharedTrunkPredictive.if_suited(*ingredients(posterior, x), None)
        return source and torch.stack(list(islice(source.outputs(posterior.weights, 0), count)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("structure", ["isotropic", "kfac"])
def test_each_example_has_the_distribution_of_whole_draws(structure, device):
    model, posterior, (x, _) = convolutional(structure, device=device)
    ours = draws(posterior, x, 500).flatten(0, 1)
    whole = torch.stack([outputs_at(model, w, x) for w in posterior.sample(1500, seed=1)])
    assert ((ours.mean(0) - whole.mean(0)).abs() < 0.2 * whole.std(0)).all()
    assert (ours.std(0) / whole.std(0)).mean().item() == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("outputs", "likelihood"), [(3, "classification"), (1, "classification"), (1, "regression")]
)
def test_automatic_draws_agree_with_many_plain_ones_and_have_less_noise(outputs, likelihood):
    _, posterior, data = convolutional("diagonal", outputs, likelihood)
    automatic = cp.sweep(posterior, data, [0.1], "auto", tolerance=1e-9, max_draws=128).iloc[0]
    plain = cp.sweep(posterior, data, [0.1], 2048, seed=1).iloc[0]
    for metric in ("nll", "gibbs_nll"):
        error = (automatic[f"{metric}_se"] ** 2 + plain[f"{metric}_se"] ** 2) ** 0.5
        assert abs(automatic[metric] - plain[metric]) < 4 * error
    assert automatic.nll_se < 0.7 * plain.nll_se * (2048 / 128) ** 0.5


def test_the_result_does_not_depend_on_the_batch_size():
    _, posterior, data = convolutional()
    tables = (cp.sweep(posterior, data, [1], "auto", max_draws=8, batch_size=b) for b in (5, 12))
    pd.testing.assert_frame_equal(*tables, rtol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_an_awkward_trunk_is_split_off_exactly(name, monkeypatch):
    monkeypatch.setattr(shared_trunk, "_TRUNK_COST", 0)
    trunk, x, y = case(name)
    model = nn.Sequential(trunk, nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3)).double()
    found = draws(cp.fit(model, (x, y), structure="isotropic", prior_var=1e-18), x, 1)
    if name in UNSPLIT:
        assert found is None
    else:
        assert torch.allclose(found[0], model.eval()(x.clone()), atol=1e-6)


def test_a_head_that_shares_a_weight_with_the_trunk_is_not_drawn_apart(monkeypatch):
    monkeypatch.setattr(shared_trunk, "_TRUNK_COST", 0)
    x, y = torch.randn(9, 4), torch.arange(9) % 3

    def fitted(trunk):
        layers = {"a": nn.Linear(4, 4), "b": nn.Linear(4, 4), "c": nn.Linear(4, 3)}
        return cp.fit(Custom(lambda m, x: m.c(m.b(x + trunk(m, x)).tanh()), **layers), (x, y))

    assert draws(fitted(lambda m, x: m.a(x)), x, 1) is not None
    assert draws(fitted(lambda m, x: m.a(x) @ m.b.weight), x, 1) is None


def test_a_fault_in_the_split_is_not_taken_for_an_unsuited_model(monkeypatch):
    _, posterior, (x, _) = convolutional()
    monkeypatch.setattr(shared_trunk, "_split", lambda model: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        draws(posterior, x, 1)
