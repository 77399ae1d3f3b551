"""The plain operations give torch's own outputs, and have the derivatives that its kernels lack."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from zoo import DEVICES

from coldpac_utils.network.unfused import Unfused

pytestmark = pytest.mark.parametrize("device", DEVICES)


def assert_same_and_differentiable(run, x):
    expected = run(x)
    with Unfused():
        found, _ = torch.func.jvp(run, (x,), (torch.ones_like(x),))
    assert_close(found, expected)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"proj_size": 2, "num_layers": 2, "bidirectional": True, "dropout": 0.5}),
        (nn.LSTM, {"bias": False, "batch_first": True}),
        (nn.GRU, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.RNN, {"bias": False}),
        (nn.RNN, {"nonlinearity": "relu", "num_layers": 3}),
    ],
)
def test_recurrent_layers(kind, options, device):
    torch.manual_seed(0)
    layer = kind(3, 4, **options).to(device, torch.float64).eval()
    x = torch.randn(5, 6, 3, dtype=torch.float64, device=device)
    start = layer(x)[1]
    assert_same_and_differentiable(lambda x: layer(x, start), x)


def test_a_packed_sequence_has_a_backward_pass_in_eval_mode(device):
    layer = nn.LSTM(3, 4, 2, dropout=0.5).to(device, torch.float64).eval()
    x = pack_padded_sequence(torch.randn(5, 2, 3).to(device, torch.float64), [5, 2])
    with Unfused():
        found = layer(x)[1][0]
    found.sum().backward()
    assert_close(found, layer(x)[1][0])
    assert layer.weight_ih_l0.grad.any()


@pytest.mark.parametrize("options", [{}, {"is_causal": True, "scale": 0.3}, "mask"])
def test_attention(options, device):
    x = torch.randn(2, 2, 5, 8, dtype=torch.float64, device=device)
    if options == "mask":
        options = {"attn_mask": torch.ones(5, 5, dtype=torch.bool, device=device).triu()}
    attend = functional.scaled_dot_product_attention
    assert_same_and_differentiable(lambda x: attend(x, x.sin(), x.cos(), **options), x)


def test_a_transformer_layer_with_padding(device):
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).to(device, torch.float64).eval()
    x = torch.randn(2, 5, 4, dtype=torch.float64, device=device)
    padding = (torch.arange(5) >= torch.tensor([[5], [3]])).to(device)
    assert_same_and_differentiable(lambda x: layer(x, src_key_padding_mask=padding), x)
