import math

import mpmath as mp
import numpy as np
import pytest

from coldpac_utils.bounds import kl_inverse


def exact_kl(q, p):
    q, p = mp.mpf(q), mp.mpf(p)
    pairs = [(a, b) for a, b in ((q, p), (1 - q, 1 - p)) if a > 0]
    return sum(a * mp.log(a / b) if b > 0 else mp.inf for a, b in pairs)


def assert_just_above_the_root(q, c):
    p = kl_inverse(q, c)
    with mp.workdps(700):  # 1 - p must keep the digits of a p near the smallest float
        assert q <= p <= 1
        assert p == 1 or exact_kl(q, p) >= c
        lower = p * (1 - 2e-12) - 16 * math.ulp(0.0)
        assert lower <= q or exact_kl(q, lower) <= c + 16 * math.ulp(0.0)


@pytest.mark.parametrize("q", [0, 5e-324, 1e-300, 1e-17, 1e-6, 0.1, 0.5, 0.9, 1 - 1e-12, 1])
def test_rounds_up_at_the_extremes(q):
    for c in [5e-324, 1e-300, 1e-33, 1e-18, 1e-9, 0.05, 1, 30, 800, 1e300]:
        assert_just_above_the_root(q, c)


def test_rounds_up_at_random_points():
    rng = np.random.default_rng(0)
    for _ in range(400):
        assert_just_above_the_root(rng.random() ** rng.integers(1, 9), 10 ** rng.uniform(-14, 1.5))


@pytest.mark.parametrize("q", [0.0, 0.3, 1.0])
def test_no_budget_gives_q_and_an_infinite_one_gives_one(q):
    assert kl_inverse(q, 0) == q
    assert kl_inverse(q, math.inf) == 1


def test_no_observed_errors_has_a_closed_form():
    assert kl_inverse(0, 0.05) == pytest.approx(-math.expm1(-0.05), rel=2e-12)


def test_float32_arguments_are_computed_in_float64():
    q, c = np.float32(0.1), np.float32(1e-9)
    assert kl_inverse(q, c) == kl_inverse(float(q), float(c))


@pytest.mark.parametrize(
    ("q", "c", "name"),
    [(-0.1, 1, "q"), (1.1, 1, "q"), (math.nan, 1, "q"), (0.1, -1, "c"), (0.1, math.nan, "c")],
)
def test_a_value_out_of_range_is_named(q, c, name):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        kl_inverse(q, c)


@pytest.mark.parametrize("q", ["0.1", None, True, [0.1], np.array([0.1, 0.2]), 1j])
def test_what_is_not_one_number_is_named(q):
    with pytest.raises(TypeError, match=r"^q must be"):
        kl_inverse(q, 1)
