"""Kronecker factors of layers along a sequence, LoRA's matrices among them."""

import pytest
import torch
from laplace import KronLaplace, Laplace
from texts import OnIds, collated, distilbert, loader, padded, reader, sentences, with_lora
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset
from zoo import case, covariance, curvature, gauss_newton, jacobian

import coldpac_utils as cp

ROWS = sentences(7)


def dense_factors(model, layer):
    """KFAC-expand from sentences that run one at a time, and so have no padding.

    A position counts if the output depends on it.
    """
    seen, of_outputs, of_inputs, positions = [], 0, 0, 0
    with layer.register_forward_hook(lambda _, args, output: seen.append((args[0], output))):
        for ids, _ in ROWS:
            logits = OnIds(model).eval()(ids[None])[0]
            inputs, output = seen.pop()
            J = torch.stack([torch.autograd.grad(z, output, retain_graph=True)[0] for z in logits])
            J, p = J.reshape(3, -1, layer.out_features), logits.detach().softmax(0)
            of_outputs += torch.einsum("cti,ck,ktj->ij", J, p.diag() - p.outer(p), J)
            live = inputs.detach().reshape(-1, layer.in_features)[J.ne(0).any(2).any(0)]
            of_inputs, positions = of_inputs + live.T @ live, positions + len(live)
    return of_outputs, of_inputs / positions


def dense_kfac(model):
    blocks = []
    for layer in model.modules():
        if isinstance(layer, nn.Linear) and layer.weight.requires_grad:
            of_outputs, of_inputs = dense_factors(model, layer)
            blocks.append(torch.kron(of_outputs.contiguous(), of_inputs))
            blocks += [of_outputs] * (layer.bias is not None)
    return torch.block_diag(*blocks)


@pytest.mark.parametrize("build", [reader, lambda: with_lora(distilbert())])
@pytest.mark.parametrize("length", [None, 9])
def test_padding_is_left_out_of_the_factors(build, length):
    model = build()
    posterior = cp.fit(model, loader(ROWS, length=length))
    assert "diagonal" not in repr(posterior)
    assert_close(curvature(posterior), dense_kfac(model))


def test_a_transformers_dense_layers_all_get_factors():
    model = distilbert(1)
    posterior = cp.fit(model, loader(ROWS))
    factored = {b.names[0].rpartition(".")[0] for b in posterior.blocks if b.left is not None}
    assert factored == {name for name, m in model.named_modules() if isinstance(m, nn.Linear)}


def test_loras_diagonal_and_linearised_variance_match_dense_algebra():
    model, ids = with_lora(distilbert()), padded(ROWS)[0]
    diagonal = cp.fit(model, loader(ROWS), structure="diagonal")
    assert_close(curvature(diagonal).diag(), gauss_newton(OnIds(model), ids).diag())
    x = collated(ROWS, "mapping")[0]
    posterior = cp.fit(model, (x, torch.zeros(7, 3)), "regression", prior_var=0.3).at(4)
    outputs, J = jacobian(OnIds(model), ids)
    variance = (J @ covariance(posterior) * J).sum(2) + 1
    assert_close(posterior.predict(loader(ROWS), predictive="linearised"), (outputs, variance))


def unpadded_lora():
    """Every position reaches the output, since laplace-torch counts them all."""
    torch.manual_seed(0)
    model, x, y = case("sequence")
    return with_lora(model, target_modules=["a"]), x, y


@pytest.mark.parametrize("build", [lambda: case("sequence"), unpadded_lora])
def test_without_padding_the_factors_are_laplace_torchs(build):
    model, x, y = build()
    peer = KronLaplace(model, "classification")
    peer.fit(DataLoader(TensorDataset(x, y), batch_size=5))
    assert_close(curvature(cp.fit(model, (x, y), batch_size=4)), peer.H_facs.to_matrix())


class OnMapping(nn.Module):
    """laplace-torch gives a model the whole batch, labels and all, as one argument."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        return self.model(batch["input_ids"], batch["attention_mask"]).logits


@pytest.mark.parametrize(("subset", "structure"), [("all", "kron"), ("last_layer", "full")])
def test_a_text_model_from_laplace_torch_predicts_on_ragged_batches(subset, structure):
    la = Laplace(OnMapping(reader()), "classification", subset, structure)
    la.fit(loader(ROWS))
    posterior = cp.from_laplace(la)
    options = {"draws": 3000, "predictive": "linearised"}
    expected = la(collated(ROWS), link_approx="mc", n_samples=3000)
    assert_close(posterior.predict(loader(ROWS), **options), expected, rtol=0, atol=0.03)
    table = cp.sweep(posterior, loader(ROWS, 2), [1], draws=2)
    assert table.attrs["map"]["nll"] == pytest.approx(float(la.loss) / len(ROWS))
