import numpy as np
import pandas as pd
import pytest

from coldpac_utils.runs.comparison import CLOSE, ROUGH, differences


def differs(old, new, tolerance=CLOSE):
    tables = [{"table": pd.DataFrame(columns)} for columns in (old, old | new)]
    return list(differences(*tables, tolerance))


@pytest.mark.parametrize(
    ("old", "inside", "outside"),
    [
        ({"kl": [100.0]}, 100.09, 100.11),
        ({"kl": [0.0]}, 9e-6, 2e-5),
        ({"prior_var": [1e-7]}, 1.0001e-7, 1e-6),
        ({"nll": [1.0], "nll_se": [0.01]}, 1.07, 1.08),  # 5 √2 × 0.01, and rounding
        ({"error": [0.1], "rows": [100]}, 0.12, 0.13),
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


def test_another_network_may_put_a_quarter_of_the_rows_outside():
    old = {"kl": [100.0] * 4}
    assert differs(old, {"kl": [130.0, 80, 100, 500]}, ROUGH) == []
    assert differs(old, {"kl": [140.0, 80, 100, 500]}, ROUGH)


def test_a_changed_layout_differs():
    table = pd.DataFrame({"kl": [1.0, 1.0]})
    for other in ({"b": table}, {"a": table[:1]}, {"a": table.assign(new=0)}):
        assert len(list(differences({"a": table}, other, ROUGH))) == 1
