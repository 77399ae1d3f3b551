import math

import numpy as np
import pandas as pd
import pytest
import torch
from certified import (
    binomial_limit,
    blobs,
    classifier,
    cost,
    fitted,
    held_out,
    kl_inverse,
    single_draw,
    text,
)
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

import coldpac_utils as cp

X, Y = blobs()
LOGITS = classifier()(X).detach()
WRONG = LOGITS.argmax(1) != Y
SITES = np.array(["north"] * 400 + ["south"] * 197 + ["island"] * 3)


def gibbs(**options):
    return cp.certify(fitted(), (X, Y), **{"prior_data": None, "draws": 6000} | options)


def test_a_cost_matrix_gets_the_kl_bound():
    found, mean = held_out(loss=cost), float(cost(LOGITS, Y).double().mean())
    assert found.bound == pytest.approx(kl_inverse(mean, math.log(20) / 600))
    found = single_draw(loss=cost)
    assert found.empirical == pytest.approx(float(cost(found.model(X), Y).mean()))


def test_a_function_for_the_error_gives_the_same_gibbs_certificate():
    assert gibbs(loss=lambda outputs, y: outputs.argmax(1) != y).bound == gibbs().bound


@pytest.mark.parametrize("method", ["holdout", "single_draw", "maurer"])
def test_a_function_sees_the_models_own_shapes(method):
    def loss(outputs, y):
        assert outputs.ndim == y.ndim == 1 and outputs.dtype == torch.float32
        return (outputs > 0) != y

    model, data = nn.Sequential(nn.Linear(3, 1, bias=False), nn.Flatten(0)), (X, Y == 0)
    model[0].weight.data = torch.tensor([[2.0, -1.5, -1.5]])
    subject = model if method == "holdout" else cp.fit(model, data, prior_var=1.0)
    options = {"prior_data": None, "data_free": True, "method": method}
    options |= {} if method == "holdout" else {"draws": 1}
    own, named = (cp.certify(subject, data, loss=each, **options) for each in (loss, "error"))
    assert own.empirical == named.empirical < 0.2


def test_a_function_can_score_any_output():
    images = X.reshape(100, 2, 3, 3)
    masks = images > 0.5

    def missed(outputs, y):
        return ((outputs > 0) != y).flatten(1).float().mean(1).numpy()

    found = held_out(nn.Identity(), (images, masks), prior_data=None, data_free=True, loss=missed)
    assert found.empirical == pytest.approx(float(((images > 0) != masks).float().mean()))


@pytest.mark.parametrize("certify", [held_out, single_draw, gibbs])
@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda o, y: 1.001 * (o.argmax(1) != y), r"1\.001.*\[0, 1\]"),
        (lambda o, y: -0.1 * (y == 2), r"\[0, 1\]"),
        (lambda o, y: torch.where(o.amax(1) > 9.5, math.nan, 0.0), "returned nan"),
        (lambda o, y: cost(o, y).mean(), "not their mean"),
        (lambda o, y: o.softmax(1), "number for each row"),
        (lambda o, y: o - y, "loss raised RuntimeError"),
        (lambda o, y: torch.rand(len(y)), "from call to call"),
        (lambda o, y: o[:, 0].abs() / o[:, 0].abs().max(), "another batch"),
    ],
)
def test_a_bad_loss_is_refused(certify, loss, message):
    with pytest.raises(ValueError, match=message):
        certify(loss=loss)


@pytest.mark.parametrize("form", [np.array, list, pd.Series, pd.Categorical])
def test_each_group_gets_its_own_bound_at_a_share_of_delta(form):
    found = held_out(by=form(SITES))
    assert found.table.group.tolist() == ["island", "north", "south"]
    for row in found.table.itertuples():
        wrong = WRONG[row.group == SITES]
        limit = binomial_limit(int(wrong.sum()), len(wrong), 0.05 / 3)
        assert (row.n, row.bound) == (len(wrong), pytest.approx(limit))
    assert found.bound == found.table.bound[0] > 0.7
    assert "in each of 3 groups at once" in text(found)


def test_nothing_is_promised_of_a_class_without_rows():
    data = X[Y < 2], Y[Y < 2]
    options = {"prior_data": None, "draws": 900, "lams": [0.1, 1], "by": "class"}
    for found in (
        held_out(data=data, by="class"),
        single_draw(data=data, by="class"),
        cp.certify(fitted(), data, **options),
    ):
        assert found.table.n.tolist() == [*data[1].bincount().tolist(), 0]
        assert found.table.bound[:2].max() < 0.6 and found.bound == 1 and found.vacuous


def test_each_class_pays_the_whole_density_ratio():
    found = single_draw(by="class")
    wrong = found.model(X).argmax(1) != Y
    for row in found.table.itertuples():
        nats = found.log_ratio + math.log(2 * math.sqrt(row.n) * 3 * 5 / 0.05)
        error = float(wrong[row.group == Y].double().mean())
        assert row.bound == pytest.approx(kl_inverse(error, nats / row.n), rel=1e-6)


def test_each_group_pays_the_whole_kl():
    hard = LOGITS.softmax(1).amax(1) < 0.9
    found = gibbs(by=hard)
    drawn = found.posterior.sample(400)
    logits = X @ drawn[:, :9].view(-1, 3, 3).mT + drawn[:, None, 9:]
    for row, group in zip(found.table.itertuples(), found.record.groups, strict=True):
        error = (logits.argmax(-1) != Y)[:, hard == row.group].float().mean()
        assert row.empirical == pytest.approx(float(error), abs=0.03)
        risk = kl_inverse(row.empirical, math.log(2 / 0.01) / group.draws)
        nats = found.kl + math.log(2 * math.sqrt(row.n) * 2 / 0.04)
        assert row.bound == pytest.approx(kl_inverse(risk, nats / row.n))


def test_labels_follow_the_datasets_order_and_an_unclear_order_is_refused():
    class Shuffling(IterableDataset):
        def __iter__(self):
            return ((X[at], Y[at]) for at in torch.randperm(600))

    rows = TensorDataset(X, Y)
    shuffled = held_out(data=DataLoader(rows, 50, shuffle=True), by=SITES)
    assert shuffled.record == held_out(by=SITES).record
    backwards = DataLoader(rows, 50, sampler=SubsetRandomSampler(range(599, -1, -1)))
    for data in (backwards, Shuffling()):
        with pytest.raises(ValueError, match="no fixed order"):
            held_out(data=data, by=SITES)


def test_abstaining_bounds_the_error_where_it_answers_and_how_often_it_does():
    found, sure = held_out(abstain_below=0.95), LOGITS.softmax(1).amax(1) >= 0.95
    answers, mistakes = int(sure.sum()), int(WRONG[sure].sum())
    assert found.bound == pytest.approx(binomial_limit(mistakes, answers, 0.025))
    assert found.answered == pytest.approx(1 - binomial_limit(600 - answers, 600, 0.025))
    assert found.bound < held_out().bound and found.table.answers[0] == answers
    assert found.answered - 1e-4 < float(text(found).split("sure of at least ")[1][:6])
    assert float(text(found).split("sure of at least ")[1][:6]) <= found.answered


def test_abstaining_by_class_shares_delta_among_all_statements():
    found, sure = held_out(abstain_below=0.9, by="class"), LOGITS.softmax(1).amax(1) >= 0.9
    for row in found.table.itertuples():
        wrong = WRONG[sure & (row.group == Y)]
        assert row.bound == pytest.approx(binomial_limit(int(wrong.sum()), len(wrong), 0.05 / 6))
    assert found.answered == found.table.answered.min()


def test_a_model_that_never_answers_gets_no_promise():
    found = held_out(abstain_below=0.9, output=lambda z: z / 100)
    assert (found.bound, found.answered, found.vacuous) == (1, 0, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "site"}, 'by must be "class"'),
        ({"by": SITES[:-1]}, "each of the 600 rows"),
        ({"by": [*SITES[1:], None]}, "no label for row 599"),
        ({"by": np.arange(2001), "data": blobs(2001)}, "2,001 groups"),
        ({"by": "class", "data": (X, X), "loss": "clipped", "clip": 1}, "one class label"),
        ({"abstain_below": 95}, "abstain_below"),
        ({"loss": cost, "clip": 1}, "clip is for"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        held_out(**options, prior_data=None, data_free=True)
