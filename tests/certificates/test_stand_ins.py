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


@pytest.mark.parametrize(
    "kept_of",
    [
        lambda w: w.half(),
        lambda w: w.T + 0.01 * torch.randn(10, 12),
        lambda w: w.flatten()[torch.randperm(120)],
        lambda w: w[3:7],
        lambda w: w[3:7].T,
        lambda w: w[:, 1:9].double(),
        lambda w: w[5],
    ],
    ids=["rounded", "averaged", "shuffled", "rows", "transposed rows", "columns", "one row"],
)
def test_a_near_copy_or_a_slice_of_the_trained_weights_is_refused(kept_of):
    with pytest.raises(ValueError, match=r"copy of (part of )?its trained 'body\.weight' \(kept\)"):
        certify(keeping(kept_of))


@pytest.mark.parametrize("kept_of", [torch.clone, lambda w: w[3:7].clone()])
def test_a_copy_of_the_starting_weights_is_harmless(kept_of):
    start = keeping(kept_of)
    model = copy.deepcopy(start)
    model.body.weight.data[:3] += 0.001
    assert certify(model, start).n == 60


def test_other_weights_of_the_same_shape_are_harmless():
    assert certify(keeping(lambda w: nn.Linear(10, 12).weight.data)).n == 60


def test_stored_rows_are_refused_if_they_are_the_samples():
    def neighbours(rows):
        head = nn.Linear(len(rows), 2)
        return Custom(lambda m, x: m.head((x @ m.rows.T).tanh()), rows=rows, head=head)

    with pytest.raises(ValueError, match="keeps 30 rows of data in rows"):
        certify(neighbours(X[::2]))
    assert certify(neighbours(OTHER)).n == 60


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


def test_a_loaded_model_must_be_as_it_was_saved(tmp_path):
    model = keeping(torch.randn_like)
    cp.fit(model, (X, Y), structure="isotropic").save(tmp_path / "p")
    assert cp.certify(cp.load(tmp_path / "p", model), (X, Y), prior_data=OTHER, draws=60).n == 60
    model.kept += 1
    with pytest.raises(ValueError, match="differs from the saved one in kept"):
        cp.certify(cp.load(tmp_path / "p", model), (X, Y), prior_data=OTHER)


def test_a_shallow_copy_is_no_prior():
    model, start = (nn.Sequential(nn.Linear(10, 4), nn.Linear(4, 2)) for _ in range(2))
    start[0] = model[0]
    posterior = cp.fit(model, (X, Y), structure="isotropic", prior_mean=start)
    for declared in ({}, {"pretrained_on": "ImageNet-1k"}):
        with pytest.raises(ValueError, match=r"prior_mean shares 0\.weight"):
            cp.certify(posterior, (X, Y), prior_data=None, **declared)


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
