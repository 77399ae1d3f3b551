from io import BytesIO

import numpy as np
import pytest

from coldpac_utils.experiments.regression import stored_results
from coldpac_utils.experiments.regression.curves import approximate_curves, at_prior, curves
from coldpac_utils.experiments.regression.protocol import FIGURE_7_PRIOR_VAR
from coldpac_utils.experiments.regression.summary import summarise_curves
from coldpac_utils.plots import regression as plots


@pytest.fixture(scope="module")
def stored():
    return stored_results()


def labelled(ax, words):
    [line] = [line for line in ax.lines if words in line.get_label()]
    return line


def test_figure_1_draws_medians_in_the_right_panels(stored):
    table = at_prior(curves(stored), FIGURE_7_PRIOR_VAR)
    axes = np.reshape(plots.bound_and_test(table).axes, (2, 3))
    assert [ax.get_title() for ax in axes[0]] == ["Abalone", "KC_House", "Diamonds"]
    rows = table.query("recipe == 'converged' and dataset == 'kc_house'")
    expected = (rows["test_nll"] - rows["floor"]).groupby(rows["lam"]).median()
    line = labelled(axes[1, 1], "model average")
    assert line.get_xdata() == pytest.approx(expected.index.to_numpy())
    assert line.get_ydata() == pytest.approx(expected.to_numpy())


def test_the_terms_of_one_network_add_up_to_the_drawn_sum(stored):
    one = stored.where(dataset="diamonds", seed=0, stage="converged")
    table = at_prior(curves(one), FIGURE_7_PRIOR_VAR)
    figure = plots.terms(table, approximate_curves(one["networks"], FIGURE_7_PRIOR_VAR))
    assert len(figure.axes) == 3
    for ax in figure.axes:
        parts = sum(labelled(ax, name).get_ydata() for name in ("risk", "moment", "KL"))
        assert labelled(ax, "sum").get_ydata() == pytest.approx(parts)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dataset", ["abalone", "diamonds"])
def test_one_network_keeps_every_positive_value_in_view(stored, dataset):
    one = stored.where(dataset=dataset, seed=3, stage="converged")
    table = at_prior(curves(one), FIGURE_7_PRIOR_VAR)
    for figure in (
        plots.three_bounds(table, approximate_curves(one["networks"], FIGURE_7_PRIOR_VAR)),
        plots.bound_by_moment(table),
        plots.moments(table),
        plots.best_lams(summarise_curves(curves(one))),
        plots.live_against_stored(table, table),
    ):
        figure.savefig(BytesIO(), dpi=30)
        for ax in figure.axes:
            low, high = ax.get_ylim()
            drawn = np.concatenate(
                [line.get_ydata() for line in ax.lines if len(line.get_xdata()) > 2]
            )
            assert low <= drawn[drawn > 0].min() and drawn.max() <= high
