import numpy as np
import pytest
import torch
from torch import nn
from zoo import DEVICES, MODELS, case, outputs_at

import coldpac_utils as cp
from coldpac_utils.certificates.gibbs_risk import cover
from coldpac_utils.network.isolation import isolated
from coldpac_utils.network.layers import with_exact_layers
from coldpac_utils.predictives.per_example import PerExampleNoise, WholeDraws


@pytest.mark.parametrize("name", ["mlp", "cnn", "inplace"])
@pytest.mark.parametrize("structure", ["isotropic", "diagonal", "kfac", "block"])
@pytest.mark.parametrize("device", DEVICES)
def test_per_example_noise_has_the_distribution_of_whole_draws(name, structure, device):
    model, x, y = case(name, device=device)
    posterior = cp.fit(model, (x, y), structure=structure, prior_var=0.3).at(3)
    network, copies = posterior.network.copy_with_weights(), x[:1].repeat_interleave(20_000, 0)
    generator = torch.Generator(device).manual_seed(0)
    with isolated():
        local = with_exact_layers(
            network,
            x,
            lambda layers: PerExampleNoise(posterior.weights, network, layers)(copies, generator),
        )
        whole = WholeDraws(posterior.weights, network, 1)(copies, generator)
    spread = whole.std(0)
    assert ((local.mean(0) - whole.mean(0)) / spread).abs().max() < 0.04
    assert ((local.T.cov() - whole.T.cov()) / spread.outer(spread)).abs().max() < 0.08


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("device", DEVICES)
def test_the_estimate_agrees_with_full_passes_of_the_plain_model(name, device):
    model, x, y = case(name, device=device)
    posterior = cp.fit(model, (x, y), prior_var=0.1)
    y = outputs_at(model, posterior.mean, x).argmax(1)
    passes = cp.sweep(posterior, (x, y), [1], 400).iloc[0]
    found = cp.certify(posterior, (x, y), prior_data=None, data_free=True, draws=1500)
    noise = np.hypot(passes.gibbs_error_se, 0.5 / np.sqrt(found.draws))
    assert found.empirical == pytest.approx(passes.gibbs_error, abs=3.5 * noise)


@pytest.mark.parametrize("n", [1, 7, 100, 101])
@pytest.mark.parametrize("least", [1, 3, 50, 100, 250])
def test_the_groups_cover_the_sample_with_less_than_a_group_to_spare(n, least):
    draws, per_draw = cover(n, least)
    assert draws >= least
    assert draws * per_draw >= n and draws * per_draw % n < per_draw


@pytest.mark.parametrize(("n", "least"), [(200, 200), (200, 10), (7, 3)])
@pytest.mark.parametrize(
    "layer", [lambda: nn.Linear(1, 1, bias=False), lambda: nn.Conv2d(1, 1, 1, bias=False)]
)
def test_draws_counts_independent_draws(n, least, layer):
    """Each draw is one coin flip, so the estimate's variance reveals their number."""
    model = nn.Sequential(layer(), nn.Flatten())
    nn.init.zeros_(model[0].weight)
    x = torch.ones(n, 1)
    if isinstance(model[0], nn.Conv2d):
        model.append(nn.AdaptiveAvgPool1d(1))
        x = torch.ones(n, 1, 2, 2)
    data = (x, torch.ones(n))
    posterior = cp.fit(model, data, structure="diagonal")
    runs = [cp.certify(posterior, data, prior_data=None, draws=least, seed=s) for s in range(100)]
    assert np.var([run.empirical for run in runs]) == pytest.approx(0.25 / runs[0].draws, rel=0.4)


def test_a_short_last_group_leaves_the_estimate_unbiased():
    model, data = nn.Linear(1, 1), (torch.ones(5, 1), torch.tensor([0, 1, 1, 1, 1]))
    nn.init.ones_(model.weight), nn.init.ones_(model.bias)
    posterior = cp.fit(model, data, structure="diagonal", prior_var=1e-9)
    runs = [cp.certify(posterior, data, prior_data=None, draws=2, seed=s) for s in range(150)]
    assert np.mean([run.empirical for run in runs]) == pytest.approx(1 / 5, abs=0.015)
