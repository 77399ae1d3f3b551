import itertools

import mpmath
import numpy as np
import pytest
from scipy import stats

from coldpac_utils.experiments.regression.moment import (
    exact_inner_moment,
    gaussian_nll,
    sampled_moment,
)

LOSSES = np.random.default_rng(0).exponential([[1.0], [2.0], [0.5]], size=(3, 4))


def enumerated_term(losses, lam, n):
    """Ψ/(λn) by listing every sample of n examples, at 60 digits."""
    with mpmath.workdps(60):
        scale, terms = mpmath.mpf(lam) * n, []
        for row in losses:
            row = [mpmath.mpf(loss) for loss in row]
            for sample in itertools.product(row, repeat=n):
                terms.append(mpmath.exp(scale * (sum(row) / len(row) - sum(sample) / n)))
        return float(mpmath.log(sum(terms) / len(terms)) / scale)


@pytest.mark.parametrize("lam", [1e-6, 0.3, 1.0, 1e6])
def test_exact_inner_matches_every_sample_listed(lam):
    estimate = exact_inner_moment(LOSSES, [lam], n=3)
    assert estimate.term[0] == pytest.approx(enumerated_term(LOSSES, lam, 3), rel=1e-8)


def test_exact_inner_matches_the_chi_square_closed_form():
    # With ℓ = z²/2 and z standard normal, L = 1/2 and E exp(−λℓ) = (1 + λ)^(−1/2).
    z = stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)
    lams = np.array([0.1, 1.0, 10.0, 1000.0])
    estimate = exact_inner_moment([z**2 / 2], lams, n=50)
    assert estimate.term == pytest.approx(0.5 - np.log1p(lams) / (2 * lams), abs=1e-4)
    assert estimate.inner_ess / len(z) == pytest.approx(np.sqrt(1 + 2 * lams) / (1 + lams), 1e-3)


def test_sampling_converges_to_the_exact_inner_expectation():
    sampled = sampled_moment(LOSSES, [0.3], n=3, samples=100_000)
    assert sampled.term[0] == pytest.approx(enumerated_term(LOSSES, 0.3, 3), rel=0.02)


def test_sampling_levels_off_at_its_ceiling_far_below_the_exact_value():
    losses = np.random.default_rng(1).chisquare(1, size=(10, 2000)) / 2
    lams = np.logspace(-3, 6, 10)
    sampled = sampled_moment(losses, lams, n=100)
    exact = exact_inner_moment(losses, lams, n=100)
    assert (sampled.term <= sampled.ceiling + 1e-12).all()
    assert (sampled.term >= sampled.ceiling - np.log(100) / (lams * 100) - 1e-12).all()
    assert exact.term[-1] == pytest.approx(exact.ceiling, rel=1e-3)
    assert sampled.term[-1] < exact.term[-1] / 2


def test_effective_sizes_run_from_every_term_to_one():
    sampled = sampled_moment(LOSSES, [1e-9, 1e9], n=40, samples=5)
    exact = exact_inner_moment(LOSSES, [1e-9, 1e9], n=40)
    assert sampled.ess == pytest.approx([15, 1])
    assert exact.outer_ess == pytest.approx([3, 1])
    assert exact.inner_ess == pytest.approx([4, 1])


def test_inner_size_belongs_to_the_draw_that_weighs_most():
    flat, two_best_examples = [1.0, 1.0, 1.0, 1.0], [0.0, 0.0, 9.0, 9.0]
    assert exact_inner_moment([flat, two_best_examples], [50], n=2).inner_ess == pytest.approx([2])


def test_the_seed_decides_the_samples():
    first, again, other = (sampled_moment(LOSSES, [1], n=9, seed=seed).term for seed in (0, 0, 1))
    assert first == again != other


def test_gaussian_nll_matches_scipy():
    outputs, targets = np.array([[0.0, 1.0], [2.0, -3.0]]), np.array([0.5, 1.5])
    expected = -stats.norm.logpdf(targets, outputs, np.sqrt(0.3))
    assert gaussian_nll(outputs, targets, 0.3) == pytest.approx(expected)


@pytest.mark.parametrize("estimator", [sampled_moment, exact_inner_moment])
@pytest.mark.parametrize(
    ("losses", "lams", "n", "message"),
    [
        ([1.0, 2.0], [1], 2, "shaped"),
        ([[1.0, np.inf]], [1], 2, "not finite"),
        (LOSSES, [0], 2, "positive"),
        (LOSSES, [np.nan], 2, "positive"),
        (LOSSES, [1], 0, "at least 1"),
    ],
)
def test_bad_input_is_named(estimator, losses, lams, n, message):
    with pytest.raises(ValueError, match=message):
        estimator(losses, lams, n=n)
