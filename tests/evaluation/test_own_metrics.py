import pytest
import torch
from zoo import case

import coldpac_utils as cp


def brier(p, y):
    return (p - torch.eye(3)[y]).square().sum(1).mean()


def standardised(prediction, y):
    mean, variance = prediction
    return ((y - mean).square() / variance).mean()


@pytest.mark.parametrize("predictive", ["sampled", "linearised"])
@pytest.mark.parametrize("likelihood", ["classification", "regression"])
def test_a_metric_gets_what_predict_returns(likelihood, predictive):
    model, x, y = case("mlp")
    metric, y = (brier, y) if likelihood == "classification" else (standardised, x[:, :3])
    posterior, options = cp.fit(model, (x, y), likelihood, prior_var=1.0), {"draws": 6, "seed": 3}
    table = cp.sweep(
        posterior, (x, y), [0.5, 9], predictive=predictive, metrics={"own": metric}, **options
    )
    for row in table.itertuples():
        prediction = posterior.at(row.lam).predict(x, predictive=predictive, **options)
        assert row.own == pytest.approx(float(metric(prediction, y)))
    outputs = model(x).detach()
    of_map = outputs.softmax(1) if likelihood == "classification" else (outputs, 1.0)
    assert table.attrs["map"]["own"] == pytest.approx(float(metric(of_map, y)))


def test_a_metric_that_overwrites_its_arguments_changes_nothing():
    model, x, y = case("mlp")
    posterior = cp.fit(model, (x, y))
    metrics = {"careless": lambda p, y: p.zero_().sum() + y.zero_().sum(), "brier": brier}
    found = cp.sweep(posterior, (x, y), [1, 2], 4, metrics=metrics)
    expected = cp.sweep(posterior, (x, y), [1, 2], 4, metrics={"brier": brier})
    assert found.drop(columns="careless").equals(expected)


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ([brier], "must map names to functions"),
        ({"nll": brier}, "has a column 'nll' already"),
        ({"each": lambda p, y: p}, "must return one number"),
    ],
)
def test_a_faulty_metric_is_named(metrics, message):
    model, x, y = case("mlp")
    with pytest.raises((TypeError, ValueError), match=message):
        cp.sweep(cp.fit(model, (x, y)), (x, y), [1], metrics=metrics)
