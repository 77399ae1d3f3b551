import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from zoo import Custom, case, mlp

import coldpac_utils as cp

NAN = float("nan")


def snapshot(model):
    return (
        [tensor.tolist() for tensor in model.state_dict().values()],
        [
            (p.requires_grad, None if p.grad is None else p.grad.tolist())
            for p in model.parameters()
        ],
        [(m.training, len(m._forward_hooks)) for m in model.modules()],
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        torch.backends.cudnn.conv.fp32_precision,
        torch.backends.cudnn.allow_tf32,
    )


@pytest.mark.parametrize("name", ["normalised", "inplace", "half_frozen"])
def test_the_users_model_data_and_random_state_are_left_alone(name):
    model, x, y = case(name)
    model(x.clone()).sum().backward()
    loader = DataLoader(TensorDataset(x, y), batch_size=4, shuffle=True)
    before, original = snapshot(model), x.clone()
    posterior = cp.fit(model, loader)
    posterior.predict(x, draws=2)
    cp.sweep(posterior, (x, y), [1], draws=2, predictive="linearised")
    cp.certify(posterior, loader, prior_data=None, data_free=True, draws=9)
    assert snapshot(model) == before
    assert torch.equal(x, original)


def test_an_exception_leaves_them_alone_too():
    def run(m, x):
        torch.rand(1)
        if len(x) == 9:
            raise KeyboardInterrupt
        return m.inner(x)

    inner, x, y = case("normalised")
    model = Custom(run, inner=inner)
    before = snapshot(model)
    with pytest.raises(KeyboardInterrupt):
        cp.fit(model, (x, y))
    assert snapshot(model) == before


def test_training_on_does_not_move_the_posterior():
    model, x, y = case("normalised")
    posterior = cp.fit(model, (x, y))
    before = posterior.predict(x)
    model(x)
    nn.init.zeros_(model[0].weight)
    assert torch.equal(posterior.predict(x), before)


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: (x.double().numpy(), y.numpy().astype(np.int32)),
        lambda x, y: (x.numpy()[::-1], y.numpy()[::-1]),
        lambda x, y: [x.tolist(), y.tolist()],
        lambda x, y: (x, y[:, None].float()),
        lambda x, y: TensorDataset(x, y),
        lambda x, y: DataLoader(TensorDataset(x, y), batch_size=4, shuffle=True, drop_last=True),
        lambda x, y: DataLoader(list(zip(x, y.tolist(), strict=True)), batch_size=2),
    ],
)
def test_ordinary_forms_of_data_give_the_same_posterior(form):
    model, x, y = case("mlp", dtype=torch.float32)
    expected = cp.fit(model, (x, y)).at(50)
    found = cp.fit(model, form(x, y)).at(50)
    assert (found.kl(), found.log_evidence()) == pytest.approx(
        (expected.kl(), expected.log_evidence()), rel=1e-5
    )


@pytest.mark.parametrize("targets", [(9,), (9, 1)])
@pytest.mark.parametrize("run", [lambda m, x: m.f(x), lambda m, x: m.f(x).squeeze()])
def test_regression_does_not_broadcast_targets_against_outputs(targets, run):
    _, x, _ = case("mlp", dtype=torch.float32)
    inner, y = mlp(1), torch.randn(9)
    posterior = cp.fit(Custom(run, f=inner), (x, y.reshape(targets)), "regression", batch_size=4)
    table = cp.sweep(posterior.at(1, prior_var=1e-14), (x, y.reshape(targets)), [1], batch_size=4)
    assert table.rmse[0] == pytest.approx((inner(x)[:, 0] - y).square().mean().sqrt().item(), 1e-5)


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_autograd_and_autocast_modes_do_not_matter(context):
    model, x, y = case("cnn", dtype=torch.float32)
    with context():
        found = cp.fit(model, (x.clone(), y))
    assert found.curvature_trace() == cp.fit(model, (x, y)).curvature_trace()


def test_half_precision_is_evaluated_in_float32_and_integer_inputs_are_cast():
    model, x, y = case("mlp", dtype=torch.bfloat16)
    posterior = cp.fit(model, (x.long(), y))
    expected = cp.fit(copy.deepcopy(model).float(), (x.long().float(), y))
    assert posterior.kl() == expected.kl()


def spoilt(tensor, value):
    tensor = tensor.clone()
    tensor[2] = value
    return tensor


def with_nan_weight():
    model = mlp()
    model[2].bias.data[0] = NAN
    return model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"data": (spoilt(x, NAN), y)}, "inputs in data hold NaN.*row 2"),
        (lambda x, y: {"data": (spoilt(x, -np.inf), y)}, "inputs in data hold NaN or infinite"),
        (lambda x, y: {"data": (x, spoilt(y.float(), NAN))}, "targets in data hold NaN"),
        (lambda x, y: {"data": (x[:0], y[:0])}, "data are empty"),
        (lambda x, y: {"data": DataLoader(TensorDataset(x[:0], y[:0]))}, "data is empty"),
        (lambda x, y: {"data": (x, y[:5])}, "9 inputs but 5 targets"),
        (lambda x, y: {"data": x}, "data must be an"),
        (lambda x, y: {"data": (x[:, :3], y)}, "cannot take the inputs in data"),
        (lambda x, y: {"data": (x, y + 1)}, "labels in data run from 1 to 3"),
        (lambda x, y: {"data": (x, y - 1)}, "labels in data run from -1"),
        (lambda x, y: {"data": (x, y / 2)}, "not whole numbers"),
        (lambda x, y: {"data": (x, torch.eye(3)[y])}, "one-hot"),
        (lambda x, y: {"data": (x, ["a"] * 9)}, "targets in data must be numbers"),
        (lambda x, y: {"likelihood": "regression"}, "1 values per example.* the model gives 3"),
        (lambda x, y: {"model": with_nan_weight()}, "model has NaN.*'2.bias'"),
        (lambda x, y: {"model": mlp().requires_grad_(False)}, "no trainable"),
        (lambda x, y: {"model": nn.Sequential(mlp(), nn.Softmax(1))}, "needs logits"),
        (lambda x, y: {"model": nn.Sequential(mlp(1), nn.Sigmoid()), "data": (x, y % 2)}, "logits"),
        (lambda x, y: {"model": Custom(lambda m, x: m.f(x).sigmoid(), f=mlp())}, "needs logits"),
        (lambda x, y: {"model": Custom(lambda m, x: m.f(x - x.mean(0)), f=mlp())}, "the batch"),
        (lambda x, y: {"model": Custom(lambda m, x: (m.f(x), x), f=mlp())}, "one tensor"),
        (lambda x, y: {"structure": "kron"}, "structure must be one of.*'kfac'"),
        (lambda x, y: {"prior_var": 0}, "prior_var must be"),
        (lambda x, y: {"prior_var": "marglik"}, "prior_var.*'evidence'"),
        (lambda x, y: {"prior_var": {"0.weight": 1}}, "Missing: .*0.bias"),
        (lambda x, y: {"prior_var": "evidence", "prior_mean": "map"}, "no optimum"),
        (lambda x, y: {"prior_mean": mlp(2)}, "prior_mean has no parameter '2.weight'"),
        (lambda x, y: {"noise_var": -1}, "noise_var"),
        (lambda x, y: {"mc_samples": 0}, "mc_samples"),
    ],
)
def test_bad_input_is_named(change, message):
    model, x, y = case("mlp", dtype=torch.float32)
    with pytest.raises((ValueError, TypeError), match=message):
        cp.fit(**{"model": model, "data": (x, y)} | change(x, y))


@pytest.mark.parametrize("lam", [0, -1, NAN, np.inf, "cold"])
def test_lam_must_be_positive(lam):
    model, x, y = case("mlp")
    with pytest.raises((ValueError, TypeError), match="lam must be"):
        cp.fit(model, (x, y), structure="isotropic").at(lam)


def through_a_closure():
    model = Custom(None, f=mlp())
    model.run = lambda m, x: model.f(x)
    return model


def through_a_list():
    model = Custom(lambda m, x: x @ m.kept[0].T, f=nn.Linear(4, 3))
    model.kept = [model.f.weight]
    return model


@pytest.mark.parametrize("build", [through_a_closure, through_a_list])
def test_a_model_that_draws_cannot_reach_is_refused(build):
    _, x, y = case("mlp", dtype=torch.float32)
    with pytest.raises(ValueError, match="cannot be given new ones"):
        cp.fit(build(), (x, y))


def test_scripted_models_and_sparse_embeddings_work():
    model, x, y = case("mlp")
    plain, scripted = (
        cp.fit(m, (x, y), structure="diagonal") for m in (model, torch.jit.script(model))
    )
    torch.testing.assert_close(scripted.predict(x), plain.predict(x))
    sparse = cp.fit(nn.Embedding(9, 1, sparse=True), (torch.arange(9), y), "regression")
    assert sparse.curvature_trace() == 9
