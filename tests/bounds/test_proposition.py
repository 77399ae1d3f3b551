import dataclasses
import math
import subprocess
import sys

import numpy as np
import pytest

from coldpac_utils.bounds import approximate, approximate_lam_limit, proposition

CASE = dict(
    n=100, d=50, h=400, rss=20, prior_var=0.01, grad_var=0.08, oracle_dist2=3, mean_dist2=0.5
)
ONES = dict.fromkeys(CASE, 1) | {"rss": 0}


@pytest.mark.parametrize(
    ("lam", "case", "expected"),
    [
        (2, CASE, [1.036179913, 0.6666666667, 0.1412897827, 1.844136362]),
        (2, CASE | {"noise_var": 0.25}, [0.6745718404, 3.555555556, 0.1530352038, 4.3831626]),
        (0.25, ONES, [1.318938533, 1.833333333, 14.0292162, 17.18148806]),
    ],
)
def test_reference_values(lam, case, expected):
    bound = approximate(lam, **case)
    assert [bound.risk, bound.moment, bound.kl_term, bound.total] == pytest.approx(expected, 1e-9)
    assert type(bound.total) is float


def test_an_array_gives_what_its_entries_give():
    lams = np.array([[1e-7, 0.5], [2, 12]])
    expected = [[approximate(lam, **CASE).total for lam in row] for row in lams]
    np.testing.assert_allclose(approximate(lams, **CASE).total, expected, rtol=1e-15)


@pytest.mark.parametrize("lam", [1e-3, 1.0, 1e6])
def test_risk_and_kl_term_match_dense_gaussians_at_any_lam(lam):
    rng = np.random.default_rng(0)
    features, residuals, shift = rng.normal(size=(7, 3)), rng.normal(size=7), rng.normal(size=3)
    gram, prior = features.T @ features, 0.3 * np.eye(3)
    posterior = np.eye(3) / np.diag(lam * gram / 0.5 + np.linalg.inv(prior)).mean()
    squares = residuals @ residuals + np.trace(gram @ posterior)
    ratio = np.linalg.solve(prior, posterior)
    kl = (np.trace(ratio) - 3 - np.linalg.slogdet(ratio)[1] + shift @ shift / 0.3) / 2

    shared = dict(n=7, d=3, h=np.trace(gram), prior_var=0.3, noise_var=0.5)
    risk = proposition.risk(lam, rss=residuals @ residuals, **shared)
    kl_term = proposition.kl_term(lam, mean_dist2=shift @ shift, delta=0.1, **shared)
    assert risk == pytest.approx(squares / 7 + math.log(math.pi) / 2)
    assert kl_term == pytest.approx((kl + math.log(10)) / (7 * lam))


@pytest.mark.parametrize("lam", [12.5, 100, [1, 13]])
def test_beyond_the_limit_the_error_states_it(lam):
    with pytest.raises(ValueError, match=r"lam must be below .* = 12\.5,"):
        approximate(lam, **CASE)


def test_the_last_float_below_the_limit_is_finite():
    limit = approximate_lam_limit(n=100, prior_var=0.01, grad_var=0.08)
    assert 1e12 < approximate(math.nextafter(limit, 0), **CASE).moment < math.inf


def test_without_gradients_there_is_no_limit():
    assert approximate(1e9, **CASE | {"grad_var": 0, "h": 0}).moment == 0.5


@pytest.mark.parametrize("name", [*CASE, "lam", "label_var", "noise_var", "delta"])
@pytest.mark.parametrize("value", [-1, math.nan, math.inf, "1"])
def test_every_bad_argument_is_named(name, value):
    with pytest.raises((ValueError, TypeError), match=f"^{name} must be"):
        approximate(**{"lam": 1, **CASE, name: value})


def test_the_result_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        approximate(1, **CASE).risk = 0


def test_importing_bounds_loads_neither_torch_nor_sympy():
    code = "import sys, coldpac_utils.bounds; sys.exit(bool({'torch', 'sympy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
