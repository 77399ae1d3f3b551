"""Sweeps of Bayesian linear regressions, whose true NLLs have a closed form."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.distributions import Normal

import coldpac_utils as cp
from coldpac_utils.evaluation.ranking import outdrawn

NOISE = 0.01


def exact_problem(outputs=1, features=30, seed=0):
    """The model is right, and ten rows leave most of its weights as wide as the prior."""
    torch.manual_seed(seed)
    x = torch.randn(310, features).double()
    y = x @ torch.randn(features, outputs).double() + NOISE**0.5 * torch.randn(310, outputs)
    covariance = torch.linalg.inv(x[:10].T @ x[:10] / NOISE + torch.eye(features))
    model = nn.Linear(features, outputs, bias=False)
    model.weight.data = (covariance @ x[:10].T @ y[:10] / NOISE).T
    fitted = cp.fit(model, (x[:10], y[:10]), "regression", noise_var=NOISE, prior_var=1.0)
    x, y = x[10:], y[10:]

    def true_nll(lam):
        spread = ((x @ covariance * x).sum(1, keepdim=True) / lam + NOISE).sqrt()
        return -Normal(model(x), spread).log_prob(y).sum(1).mean().item()

    return fitted.at(1, tempering="posterior"), (x, y), true_nll


def markers(table):
    return {line.get_marker() for ax in cp.plot(table).axes for line in ax.lines}


def test_more_draws_undo_a_ranking_that_a_hundred_get_wrong():
    posterior, data, true_nll = exact_problem()
    lams = [0.03, 0.2, 0.7]
    truth = np.array([true_nll(lam) for lam in lams])
    few, table = cp.sweep(posterior, data, lams, 100), cp.sweep(posterior, data, lams)
    assert list(few.nll.argsort()) != list(truth.argsort()) == list(table.nll.argsort())
    assert table.resolved.all() and "o" in markers(table)
    assert list(few.draws) == [100] * 3 and few.attrs["unresolved"] and "o" not in markers(few)
    assert table.nll.min() == pytest.approx(truth.min(), abs=0.1)


@pytest.mark.parametrize("draws", [None, "auto"])
def test_a_limit_names_the_unresolved_rows_and_the_plot_has_no_best(draws):
    posterior, data, _ = exact_problem()
    with pytest.warns(UserWarning, match="After 150 draws, lam = 1 is unresolved"):
        table = cp.sweep(posterior, data, [1], draws, max_draws=150)
    assert (table.draws[0], table.resolved[0]) == (150, False)
    assert "v" in markers(table) and "o" not in markers(table)


@pytest.mark.parametrize("outputs", [1, 4, 30])
@pytest.mark.parametrize("seed", range(3))
def test_a_resolved_table_has_the_true_order_wherever_its_gaps_exceed_their_noise(outputs, seed):
    posterior, data, true_nll = exact_problem(outputs, 11, seed)
    lams = [0.1, 1, 10, 1e6]
    truth = np.array([true_nll(lam) for lam in lams])
    for draws in (4, 32, 256):
        table = cp.sweep(posterior, data, lams, draws, seed=seed)
        nll, se = table.nll.to_numpy(), table.nll_se.to_numpy()
        resolved_rows = ~table.lam.isin(table.attrs["unresolved"])
        seems_worse = nll[:, None] - nll > 2 * np.hypot(se[:, None], se)
        assert not (seems_worse & (truth[:, None] < truth))[resolved_rows].any()


def test_a_narrow_posterior_needs_no_more_than_the_first_draws():
    torch.manual_seed(0)
    data = torch.randn(200, 3), torch.arange(200) % 2
    posterior, lams = cp.fit(nn.Linear(3, 2), data), [0.1, 1, 1e4, 1e5]
    table = cp.sweep(posterior, data, lams)
    pd.testing.assert_frame_equal(
        table.drop(columns="resolved"), cp.sweep(posterior, data, lams, 100)
    )
    assert table.resolved.all()


def test_a_close_rival_is_given_the_same_draws_and_a_distant_one_is_not():
    rows = pd.DataFrame({"nll": [1.0, 1.05, 3.0], "nll_se": 0.1, "draws": [100, 256, 100]})
    assert list(outdrawn(rows, np.ones(3, bool), 0.02)) == [True, False, False]
