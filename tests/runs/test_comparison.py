import numpy as np
import pandas as pd
import pytest

from coldpac_utils import bounds
from coldpac_utils.runs.comparison import CLOSE, ROUGH, Agreement, differences

AGREEMENT = Agreement(
    scales=("prior_var",),
    rates={"error": "rows", "table.empirical": "n", "other.nll": "rows"},
    bounds={"bound": "empirical"},
    same_network_only=("table.epochs",),
)


def differs(old, new, tolerance=CLOSE):
    tables = [{"table": pd.DataFrame(columns)} for columns in (old, old | new)]
    return list(differences(*tables, tolerance, AGREEMENT))


@pytest.mark.parametrize(
    ("old", "inside", "outside"),
    [
        ({"kl": [100.0]}, 100.09, 100.11),
        ({"kl": [0.0]}, 9e-6, 2e-5),
        ({"prior_var": [1e-7]}, 1.0001e-7, 1e-6),
        ({"nll": [1.0], "nll_se": [0.01]}, 1.07, 1.08),  # 5 √2 × 0.01, and rounding
        ({"error": [0.1], "rows": [100]}, 0.12, 0.13),
        ({"nll": [0.1], "rows": [100]}, 0.1001, 0.101),  # It is a rate only in another table.
        ({"rows": [5000]}, 5000, 5001),
        ({"split": ["test"]}, "test", "validation"),
        ({"loss": [np.nan]}, np.nan, 1.0),
        ({"loss": [1.0]}, 1.0, np.inf),
    ],
)
def test_the_close_tolerances_are_those_of_the_manual(old, inside, outside):
    column = next(iter(old))
    assert differs(old, {column: [inside]}) == []
    [line] = differs(old, {column: [outside]})
    assert line.startswith(f"table.{column}: 1 of 1 rows differ")


def test_a_bound_may_move_only_with_its_empirical_error():
    old = {"empirical": [0.02], "n": [100], "bound": [0.25]}
    assert differs(old, {"bound": [0.26], "empirical": [0.03]}) == []
    assert differs(old, {"bound": [0.26]})
    assert differs(old, {"bound": [0.26], "empirical": [0.0201]})


@pytest.mark.parametrize("errors", [0, 1, 30, 900])
@pytest.mark.parametrize("kl", [0.0, 5.0, 2000.0])
def test_a_true_bound_stays_inside_its_allowance(errors, kl):
    def row(wrong):
        return {"empirical": [wrong / 1000], "bound": [bounds.maurer(wrong / 1000, kl, n=1000)]}

    assert differs(row(errors) | {"n": [1000]}, row(errors + 1)) == []


def test_a_near_tie_is_compared_only_on_the_same_network():
    assert differs({"epochs": [3]}, {"epochs": [9]})
    assert differs({"epochs": [3]}, {"epochs": [9]}, ROUGH) == []


def test_two_networks_share_the_last_rows_of_a_ladder():
    long = pd.DataFrame({"kl": [1.0, 10.0, 100.0]})
    ladder = Agreement(ladders=("a",))
    assert not list(differences({"a": long}, {"a": long[1:]}, ROUGH, ladder))
    assert list(differences({"a": long}, {"a": long[:2]}, ROUGH, ladder))
    assert list(differences({"a": long}, {"a": long[1:]}, CLOSE, ladder))


def test_another_network_may_put_a_quarter_of_the_rows_outside():
    old = {"kl": [100.0] * 4}
    assert differs(old, {"kl": [130.0, 80, 100, 500]}, ROUGH) == []
    assert differs(old, {"kl": [140.0, 80, 100, 500]}, ROUGH)


def test_a_changed_layout_differs():
    table = pd.DataFrame({"kl": [1.0, 1.0]})
    for other in ({"b": table}, {"a": table[:1]}, {"a": table.assign(new=0)}):
        assert len(list(differences({"a": table}, other, ROUGH, AGREEMENT))) == 1
