import math

import mpmath as mp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import binom

from coldpac_utils.bounds import catoni, holdout, kl_inverse, maurer


@pytest.mark.parametrize("lam", np.logspace(-7, 8, 16))
@pytest.mark.parametrize(("risk", "kl", "n"), [(0, 0, 10**9), (0.1, 10, 5000), (1, 25e3, 6000)])
def test_catoni_matches_high_precision(lam, risk, kl, n):
    with mp.workdps(60):
        exponent = mp.mpf(lam) * risk + (kl + mp.log(20)) / n
        expected = float((1 - mp.exp(-exponent)) / (1 - mp.exp(-mp.mpf(lam))))
    assert catoni(risk, kl, n=n, lam=lam) == pytest.approx(expected, rel=1e-13, abs=0)


def test_catoni_at_its_best_lam_is_the_kl_inverse():
    best = minimize_scalar(lambda lam: catoni(0.1, 10, n=5000, lam=lam), bounds=(0.01, 5))
    assert best.fun == pytest.approx(kl_inverse(0.1, (10 + math.log(20)) / 5000), rel=1e-9)


def test_reference_values():
    values = [catoni(0.1, 10, n=5000, lam=lam) for lam in (0.25, 1, 10)]
    assert values == pytest.approx([0.1230644942, 0.1542606578, 0.6331042327], rel=1e-9)
    assert maurer(0.1, 10, n=5000) == pytest.approx(0.1273183436, rel=1e-9)


def test_an_infinite_kl_is_vacuous():
    assert maurer(0.1, math.inf, n=10) == 1
    assert catoni(0.1, math.inf, n=10, lam=1) > 1


@pytest.mark.parametrize(("errors", "n"), [(0, 1), (0, 1000), (3, 20), (19, 20), (500, 5000)])
@pytest.mark.parametrize("delta", [0.05, 1e-12])
def test_holdout_leaves_delta_in_the_binomial_tail(errors, n, delta):
    def tail(p):
        return sum(mp.binomial(n, k) * p**k * (1 - p) ** (n - k) for k in range(errors + 1))

    bound = holdout(errors, n, delta=delta)
    with mp.workdps(40):
        assert tail(min(mp.mpf(bound) + 1e-13, mp.mpf(1))) <= delta <= tail(mp.mpf(bound) - 1e-13)


def test_holdout_is_one_when_every_example_is_wrong():
    assert holdout(7, 7) == 1


@pytest.mark.parametrize(
    "bound",
    [
        lambda k: holdout(k, 60),
        lambda k: maurer(k / 60, 0, n=60),
        lambda k: catoni(k / 60, 0, n=60, lam=0.7),
    ],
    ids=["holdout", "maurer", "catoni"],
)
def test_one_classifier_is_covered_at_every_true_error(bound):
    values = np.array([bound(k) for k in range(61)])
    for p in np.linspace(0.01, 0.99, 99):
        assert binom.pmf(np.arange(61), 60, p)[values < p].sum() <= 0.05


@pytest.mark.parametrize(
    ("name", "value"),
    [("risk", 1.5), ("kl", -1), ("n", 0), ("n", 2.5), ("n", math.inf), ("delta", 0), ("delta", 1)],
)
def test_a_value_out_of_range_is_named(name, value):
    arguments = {"risk": 0.1, "kl": 1, "n": 10, name: value}
    with pytest.raises(ValueError, match=f"^{name} must be"):
        maurer(**arguments)
    with pytest.raises(ValueError, match=f"^{name} must be"):
        catoni(**arguments, lam=1)


@pytest.mark.parametrize("lam", [0, -1, math.inf, math.nan])
def test_catoni_needs_a_finite_positive_lam(lam):
    with pytest.raises(ValueError, match=r"^lam must be"):
        catoni(0.1, 1, n=10, lam=lam)


@pytest.mark.parametrize("errors", [-1, 0.1, 11])
def test_holdout_needs_a_count_of_at_most_n(errors):
    with pytest.raises(ValueError, match=r"^errors must be"):
        holdout(errors, 10)
