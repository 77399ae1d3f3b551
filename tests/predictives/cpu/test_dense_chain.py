import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from zoo import Custom, ingredients, outputs_at

import coldpac_utils as cp
from coldpac_utils.network.isolation import isolated
from coldpac_utils.predictives.sampled import SampledPredictive


def plain(width=3):
    return nn.Sequential(
        nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, width)
    )


def frozen():
    model = plain()
    model[0].weight.requires_grad_(False)
    model[2].bias.requires_grad_(False)
    return model


def buffered():
    model = plain()
    weight = model[0].weight.data
    del model[0].weight
    model[0].register_buffer("weight", weight)
    return model


def written(run):
    return lambda: Custom(run, a=nn.Linear(4, 4), b=nn.Linear(4, 3, bias=False), drop=nn.Dropout())


CHAINS = {
    "plain": plain,
    "frozen": frozen,
    "buffered": buffered,
    "bare": lambda: nn.Linear(4, 3),
    "dropout": written(lambda m, x: m.b(F.relu(m.drop(m.a(x))))),
    "twice": written(lambda m, x: m.b(m.a(m.a(x).relu()))),
    "rectified": written(lambda m, x: m.b(x).relu()),
}
OTHERS = {
    "tanh": written(lambda m, x: m.b(m.a(x).tanh())),
    "residual": written(lambda m, x: m.b(x + m.a(x).relu())),
    "scaled": written(lambda m, x: 2 * m.b(x)),
    "dead_end": written(lambda m, x: [h := m.a(x), m.b(h)][0]),
    "branch": written(lambda m, x: [m.a(x), m.b(x)][1]),
}


@pytest.mark.parametrize("name", CHAINS | OTHERS)
@pytest.mark.parametrize(("rows", "batch_size"), [(1, None), (37, None), (37, 5), (37, 10**9)])
def test_chains_are_found_and_every_draw_is_the_plain_models(name, rows, batch_size):
    torch.manual_seed(0)
    model, x = (CHAINS | OTHERS)[name]().double(), torch.randn(rows, 4).double()
    posterior = cp.fit(model, (x, torch.arange(rows) % 3), prior_var=0.3)
    with isolated():
        predictive = SampledPredictive(*ingredients(posterior, x), batch_size)
        outputs = predictive.outputs(posterior.weights, seed=3)
        found = [next(outputs) for _ in range(23)]
    assert (predictive._chain is not None) == (name in CHAINS)
    assert_close(found, [outputs_at(model, w, x) for w in posterior.sample(23, seed=3)])


def test_a_chain_of_several_tiles_is_the_plain_model():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(4, 200), nn.ReLU(), nn.Linear(200, 3)), torch.randn(3000, 4)
    posterior = cp.fit(model, (x[:9], torch.arange(9) % 3))
    expected = outputs_at(model, posterior.sample(1)[0], x).softmax(1)
    assert_close(posterior.predict(x, draws=1), expected)


def test_predictions_are_stored_row_by_row():
    x, y = torch.randn(2, 20, 4)
    posterior = cp.fit(plain(4), (x, y), "regression")
    assert all(part.is_contiguous() for part in posterior.predict(x, draws=3))


def test_a_lone_logit_still_means_two_classes():
    torch.manual_seed(0)
    model, x = plain(1), torch.randn(20, 4)
    posterior = cp.fit(model, (x, torch.arange(20) % 2))
    logits = torch.cat([outputs_at(model, w, x) for w in posterior.sample(5)], 1)
    assert_close(posterior.predict(x, draws=5)[:, 1], logits.sigmoid().mean(1))


@pytest.mark.parametrize("predictive", ["sampled", "linearised"])
def test_a_sweep_on_two_threads_gives_each_lam_its_own_row(predictive, two_threads):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(9, 80), nn.ReLU(), nn.Linear(80, 80), nn.ReLU(), nn.Linear(80, 3)
    )
    data, lams = (torch.randn(3000, 9), torch.arange(3000) % 3), [1e3, 0.01, 1, 10, 0.1]
    posterior = cp.fit(model, data, prior_var=0.05)
    alone = pd.concat([cp.sweep(posterior, data, [lam], 24, predictive) for lam in lams])
    assert not two_threads.called
    together = cp.sweep(posterior, data, lams, 24, predictive)
    assert two_threads.called
    # Rounding may carry an example across a decision boundary.
    pd.testing.assert_frame_equal(together, alone.reset_index(drop=True), rtol=1e-4, atol=4e-4)
    assert together.nll.to_numpy() == pytest.approx(alone.nll.to_numpy(), rel=1e-6)
