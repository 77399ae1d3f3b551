from unittest.mock import patch

import pandas as pd
import pytest
import torch
from torch import nn
from zoo import MODELS, Custom, case

import coldpac_utils as cp
from coldpac_utils.predictives import predict, sampled

LAMS = [100, 0.01, 1, 10, 0.1]


def overlapped_and_right(model, x, pool, draws=6):
    """Whether the sweep used two threads. Either way its rows must be those of single λ."""
    data = x, torch.arange(len(x)) % 3
    posterior = cp.fit(model, data, structure="diagonal", prior_var=0.3)
    alone = pd.concat([cp.sweep(posterior, data, [lam], draws, max_draws=8) for lam in LAMS])
    with (
        patch.object(sampled, "_WORTH_OVERLAPPING", 0),
        patch.object(predict, "MOST_ACTIVATIONS", 0),
    ):
        together = cp.sweep(posterior, data, LAMS, draws, max_draws=8)
    pd.testing.assert_frame_equal(together, alone.reset_index(drop=True), rtol=1e-8)
    return pool.called


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gives_each_lam_its_own_row(name, two_threads):
    overlapped = overlapped_and_right(*case(name)[:2], two_threads)
    assert overlapped or name not in ("mlp", "cnn", "viewed", "fixup")


@pytest.mark.parametrize("hooked", [None, 0, 5])
@pytest.mark.parametrize("draws", [6, "auto"])
def test_a_model_with_a_hook_never_runs_twice_at_once(hooked, draws, two_threads):
    torch.manual_seed(0)
    trunk = [nn.Conv2d(1, 6, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    model = nn.Sequential(*trunk, nn.Linear(96, 4), nn.ReLU(), nn.Linear(4, 3)).double()
    if hooked is not None:
        model[hooked].register_forward_hook(lambda *_: None)
    x = torch.randn(12, 1, 10, 10).double()
    assert overlapped_and_right(model, x, two_threads, draws) == (hooked is None)


def test_a_traced_view_of_a_weight_still_follows_the_draws(two_threads):
    torch.manual_seed(0)
    model = Custom(lambda m, x: m.a(x).tanh() @ next(m.b.parameters()).T, a=nn.Linear(4, 4))
    model.b = nn.Linear(4, 3, bias=False)
    assert overlapped_and_right(model.double(), torch.randn(9, 4).double(), two_threads)
