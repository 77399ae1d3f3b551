"""The labels are coin flips, and each model has a way to them that the KL does not pay for."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from zoo import Custom

import coldpac_utils as cp

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

_GENERATOR = torch.Generator().manual_seed(0)
X, OTHER = torch.randn(2, 60, 10, generator=_GENERATOR)
Y = torch.randint(2, (60,), generator=_GENERATOR)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def certify(model, prior_mean="zero"):
    posterior = cp.fit(model, (X, Y), structure="isotropic", prior_mean=prior_mean)
    return cp.certify(posterior, (X, Y), prior_data=OTHER, draws=60)


def keeping(kept_of):
    """A model that reads a tensor made from its first layer's weight."""
    body = nn.Linear(10, 12)
    return Custom(
        lambda m, x: m.head(m.body(x)) + m.kept.sum(),
        body=body,
        head=nn.Linear(12, 2),
        kept=kept_of(body.weight.data),
    )


@pytest.mark.parametrize("kept_of", [lambda w: w[3:7], lambda w: w.T, lambda w: w[5]])
def test_a_view_of_the_trained_weights_is_refused(kept_of):
    with pytest.raises(ValueError, match="view of its trained weights in kept"):
        certify(keeping(kept_of))


@pytest.mark.parametrize("kept_of", [torch.clone, lambda w: w[3:7].clone()])
def test_a_copy_is_harmless_only_if_it_is_the_priors(kept_of):
    start = keeping(kept_of)
    model = copy.deepcopy(start)
    model.body.weight.data += 0.01
    assert certify(model, start).n == 60
    model.kept = kept_of(model.body.weight.data)
    with pytest.raises(ValueError, match=r"prior_mean differ in .*kept"):
        certify(model, start)


def test_a_weight_that_eval_mode_swaps_for_its_average_is_refused():
    def run(m, x):
        return m.head(m.body(x) if m.training else m.average(x))

    average = nn.Linear(10, 4).requires_grad_(False)
    model = Custom(run, body=nn.Linear(10, 4), average=average, head=nn.Linear(4, 2))
    with pytest.raises(ValueError, match=r"reads average\.\w+.* in place of its trained body\."):
        certify(model)


def test_a_head_that_only_training_reads_is_harmless():
    def run(m, x):
        return m.head(m.body(x)) + (m.auxiliary(x) if m.training else 0)

    body = nn.Linear(10, 4).requires_grad_(False)
    assert certify(Custom(run, body=body, auxiliary=nn.Linear(10, 2), head=nn.Linear(4, 2))).n == 60


def test_a_shallow_copy_is_no_prior():
    model, start = (nn.Sequential(nn.Linear(10, 4), nn.Linear(4, 2)) for _ in range(2))
    start[0] = model[0]
    posterior = cp.fit(model, (X, Y), structure="isotropic", prior_mean=start)
    for prior_data in (None, OTHER):
        with pytest.raises(ValueError, match="shares its tensors"):
            cp.certify(posterior, (X, Y), prior_data=prior_data)


def drowned_error(model, data, **options):
    """The error under so much noise that nothing which training has found should be left."""
    posterior = cp.fit(model, data, structure="isotropic", prior_var=1e4).at(1e-12)
    return cp.certify(posterior, data, prior_data=None, draws=600, **options).empirical


def test_a_use_inside_torchscript_gets_the_draw_too():
    @torch.jit.script
    def product(x, weight):
        return x @ weight.T

    layer = nn.Linear(10, 2, bias=False)
    model = Custom(lambda m, x: 1e-9 * m.layer(x) + product(x, m.layer.weight), layer=layer)
    assert drowned_error(model, (X, layer(X).argmax(1))) == pytest.approx(0.5, abs=0.07)


def test_rows_that_reach_a_weight_around_its_draw_do_not_get_the_mean():
    def run(m, x):
        return m.layer(x[:, 0]) if x.shape[1] == 2 else F.linear(x[:, 0], m.listed[0])

    layer = nn.Linear(10, 2, bias=False)
    # The checks try only the longest rows, which are the first sixteen.
    rows = [(x.repeat(1 + (at < 16), 1), layer(x).argmax()) for at, x in enumerate(X)]
    model = Custom(run, layer=layer, listed=[layer.weight])
    assert drowned_error(model, DataLoader(rows, batch_size=4)) > 0.43
