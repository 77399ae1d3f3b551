import math

import numpy as np
import pytest
from scipy.optimize import minimize

from coldpac_utils.bounds.codes import choices_for_index, coded_variance
from coldpac_utils.bounds.mean_field import optimal_variances


def objective(s, p, h, gap, beta):
    return h * s / 2 + beta * (math.log(p / s) + (s + gap**2) / p - 1) / 2


def test_the_reference_value():
    s, p = optimal_variances(2, 1, 0.5, most=1)
    assert (s, p / 0.25) == pytest.approx((0.20710678, 4.82842712))


@pytest.mark.parametrize(
    ("h", "gap"), [(2, 1), (1e-3, 0.02), (500, -3), (0, 1), (1e-9, 1), (2, 0), (0, 0)]
)
def test_no_search_in_the_allowed_range_does_better(h, gap):
    s, p = optimal_variances(h, gap, 0.01, least=1e-8, most=0.5)
    limits = [(math.log(1e-8), math.log(0.5)), (-30, 10)]
    searched = minimize(lambda v: objective(*np.exp(v), h, gap, 0.01), [-3, -3], bounds=limits)
    assert 1e-8 <= s <= 0.5 and objective(s, p, h, gap, 0.01) <= searched.fun + 1e-12


@pytest.mark.parametrize(("h", "gap"), [(-1, 1), (math.nan, 1), (1, math.inf)])
def test_bad_input_is_named(h, gap):
    with pytest.raises(ValueError, match="h must be"):
        optimal_variances(h, gap, 1.0)


def test_the_shares_of_all_variances_add_up_to_at_most_one():
    assert sum(1 / choices_for_index(j) for j in range(1, 10**5)) < 1
    coded = dict(coded_variance(v) for v in np.logspace(-20, 6, 3000))
    assert sum(1 / choices for choices in coded.values()) < 1
    assert all(coded_variance(variance) == (variance, cost) for variance, cost in coded.items())
