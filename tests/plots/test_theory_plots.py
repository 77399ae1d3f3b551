import numpy as np
import pandas as pd
import pytest

from coldpac_utils.bounds import BoundTerms
from coldpac_utils.plots import theory

LAMS = np.array([0.1, 1.0, 10.0])


def curves(ax):
    return {line.get_label(): list(line.get_ydata()) for line in ax.lines}


def dots(ax):
    return [tuple(line.get_xydata()[0]) for line in ax.lines if line.get_marker() == "o"]


def test_bound_terms_draws_each_term_and_marks_the_least_total():
    terms = BoundTerms(np.array([3, 2, 1]), np.array([1, 2, 9]), np.array([5, 1, 0]))
    [ax] = theory.bound_terms({"case": (LAMS, terms, 12.0)}, top=20).axes
    drawn = curves(ax)
    assert (drawn["empirical risk"], drawn["moment term"]) == ([3, 2, 1], [1, 2, 9])
    assert (drawn["KL term"], drawn["total"]) == ([5, 1, 0], [9, 5, 10])
    assert dots(ax) == [(1, 5)] and ax.patches[0].get_x() == 12


def test_best_lam_marks_the_minimum_of_every_bound():
    left, right = theory.best_lam(LAMS, {"a": [1, 2, 3], "b": [3, 2, 1]}, {"c": [4, 5, 6]}).axes
    assert dots(left) == [(0.1, 1), (10, 1)] and curves(right)["c"] == [4, 5, 6]


def test_two_temperings_puts_variances_above_kls_and_a_direction_in_each_column():
    directions = {"curved": {"a": ([3, 2, 1], [4, 5, 6])}, "flat": {"a": ([1, 1, 1], [0, 0, 0])}}
    axes = theory.two_temperings(LAMS, directions).axes
    assert [curves(ax)["a"] for ax in axes] == [[3, 2, 1], [1, 1, 1], [4, 5, 6], [0, 0, 0]]
    assert [ax.get_title() for ax in axes[:2]] == ["curved", "flat"]


def test_coverage_is_measured_from_the_true_risk():
    trials = pd.DataFrame({"true risk": [10.0, 20.0], "bound": [9.0, 23.0]})
    [ax] = theory.coverage(trials, {"Bound": "bound"}).axes
    assert ax.dataLim.intervalx == pytest.approx([-1, 3])


def test_looseness_stacks_each_step_on_the_one_before():
    means = pd.DataFrame({"truth": 1.0, "first": 2.0, "second": 5.0}, index=LAMS)
    [ax] = theory.looseness(means).axes
    spans = {band.get_label(): set(band.get_paths()[0].vertices[:, 1]) for band in ax.collections}
    assert spans == {"+ first": {1, 2}, "+ second": {2, 5}}


def test_monte_carlo_moment_draws_the_median_of_the_repeats():
    repeats = np.array([[1, 1, 1], [2, 3, 4], [90, 90, 90]])
    figure = theory.monte_carlo_moment(pd.Series([1.0], [0.1]), LAMS, {"few": repeats}, limit=4)
    assert curves(figure.axes[0])["few"] == [2, 3, 4]


def test_kl_against_lam_adds_the_two_terms():
    _, right = theory.kl_against_lam(LAMS, [1, 2, 3], [1, 2, 1], [5, 3, 1]).axes
    assert curves(right)["sum"] == [6, 5, 2]


def test_a_bundle_has_a_line_per_row_and_one_legend_entry():
    [ax] = theory.power_laws(LAMS, {"rays": np.ones((5, 3))}, labels=("t", "nats")).axes
    assert len(ax.lines) == 5 and ax.get_legend_handles_labels()[1] == ["rays"]


def test_too_many_curves_are_refused_rather_than_dropped():
    with pytest.raises(ValueError, match="at most 5 curves"):
        theory.tempering(LAMS, LAMS, dict.fromkeys("abcdef", LAMS))
